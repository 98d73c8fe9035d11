add_qopt_library(QOptSupport Array.cpp Json.cpp Output.cpp ScratchFolder.cpp)
