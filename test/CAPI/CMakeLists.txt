find_package(Threads REQUIRED)

add_executable(qopt-capi-test capi.c)
target_link_libraries(qopt-capi-test PRIVATE QOptCAPI Threads::Threads)
set_target_properties(qopt-capi-test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set_property(GLOBAL APPEND PROPERTY QOPT_TOOLS qopt-capi-test)
