add_qopt_library(QOptTarget Core.cpp LINK_LIBS QOptKernelDialect)
