add_subdirectory(qopt-opt)
