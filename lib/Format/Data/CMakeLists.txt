find_library(QOPT_ZIP_LIBRARY zip REQUIRED)
find_library(QOPT_STB_LIBRARY stb REQUIRED)

add_qopt_library(QOptData Binding.cpp Image.cpp NumPy.cpp Samples.cpp
  LINK_LIBS QOptNumerics QOptSupport ${QOPT_ZIP_LIBRARY} ${QOPT_STB_LIBRARY})
