set(formats)
foreach(name gif jpeg spng tiff webp webpdemux zip)
  string(TOUPPER QOPT_${name}_LIBRARY variable)
  find_library(${variable} ${name} REQUIRED)
  list(APPEND formats ${${variable}})
endforeach()

add_qopt_library(QOptData Binding.cpp Bitmap.cpp Image.cpp NumPy.cpp Samples.cpp
  LINK_LIBS QOptNumerics QOptSupport ${formats})
