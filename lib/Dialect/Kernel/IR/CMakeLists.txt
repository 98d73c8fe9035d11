add_qopt_library(QOptKernelDialect Kernel.cpp)
