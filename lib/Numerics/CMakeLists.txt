add_qopt_library(QOptNumerics
  FixedPoint.cpp
  Floats.cpp
  Histogram.cpp
  QParam.cpp
  RescaleSearch.cpp)
