add_qopt_library(QOptNumerics FixedPoint.cpp QParam.cpp RescaleSearch.cpp)
