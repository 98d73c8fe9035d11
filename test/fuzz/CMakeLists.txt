foreach(reader Arrays Config Image Model Onnx Statistics)
  string(TOLOWER qopt-fuzz-${reader} target)
  # Other builds only compile the fuzzers, so that those keep up with the code.
  if(QOPT_SANITIZE)
    add_executable(${target} ${reader}Fuzzer.cpp)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer -static-libsan)
  else()
    add_library(${target} OBJECT ${reader}Fuzzer.cpp)
  endif()
  qopt_configure_target(${target})
  target_link_libraries(${target} PRIVATE QOptDriver)
  target_compile_definitions(${target} PRIVATE
    QOPT_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/classifier.mlir")
endforeach()

# Its mutator edits the parsed model.
target_include_directories(qopt-fuzz-onnx SYSTEM PRIVATE
  $<TARGET_PROPERTY:QOptONNX,BINARY_DIR>)
add_dependencies(qopt-fuzz-onnx QOptONNX)
