add_subdirectory(Dialect/QOpt/IR)
add_subdirectory(Dialect/Kernel/IR)
add_subdirectory(Registration)
