add_qopt_library(QOptSupport Array.cpp)
