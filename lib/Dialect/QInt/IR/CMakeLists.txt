add_qopt_library(QOptQIntDialect QInt.cpp LINK_LIBS QOptNumerics)
