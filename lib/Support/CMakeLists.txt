add_qopt_library(QOptSupport Array.cpp Input.cpp Names.cpp Output.cpp ScratchFile.cpp)
