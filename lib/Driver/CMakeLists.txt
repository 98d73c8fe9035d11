add_qopt_library(QOptDriver
  Benchmark.cpp
  Compile.cpp
  Driver.cpp
  Inspect.cpp
  Run.cpp

  LINK_LIBS
  QOptCodegen
  QOptData
  QOptTFLite)
