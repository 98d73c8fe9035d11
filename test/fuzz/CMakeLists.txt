# Configure with -DQOPT_BUILD_FUZZERS=ON in a tree of its own, which instruments
# all of qopt.
add_executable(qopt-fuzz-model ModelFuzzer.cpp)
qopt_configure_target(qopt-fuzz-model)
target_link_libraries(qopt-fuzz-model PRIVATE QOptShapes QOptTFLite)
target_link_options(qopt-fuzz-model PRIVATE -fsanitize=fuzzer)
