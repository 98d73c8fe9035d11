add_subdirectory(qopt)
add_subdirectory(qopt-opt)
