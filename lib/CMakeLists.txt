add_subdirectory(Dialect/Kernel/IR)
add_subdirectory(Registration)
