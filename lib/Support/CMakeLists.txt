add_qopt_library(QOptSupport Array.cpp Output.cpp ScratchFolder.cpp)
