add_subdirectory(qopt)
add_subdirectory(qopt-opt)
add_subdirectory(qopt-translate)
