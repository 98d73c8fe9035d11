# One line for each folder that holds TableGen sources.
add_subdirectory(Dialect/QOpt/IR)
add_subdirectory(Quantizer)
add_subdirectory(Dialect/QInt/IR)
add_subdirectory(Dialect/Kernel/IR)
add_subdirectory(Dialect/Kernel/Transforms)
add_subdirectory(Conversion)
add_subdirectory(Codegen)
