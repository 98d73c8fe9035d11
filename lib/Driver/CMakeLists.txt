add_qopt_library(QOptDriver
  Benchmark.cpp
  Compile.cpp
  Driver.cpp
  ForeignFiles.cpp
  Inspect.cpp
  NamedOptions.cpp
  OptionReader.cpp
  Quantize.cpp
  Run.cpp
  Summary.cpp

  LINK_LIBS
  QOptAccuracy
  QOptCodegen
  QOptData
  QOptTFLite
  QOptToTosa)
