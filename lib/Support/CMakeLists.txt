add_qopt_library(QOptSupport Array.cpp Input.cpp Output.cpp ScratchFile.cpp)
