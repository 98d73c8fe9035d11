add_qopt_library(QOptQIntDialect QInt.cpp)
