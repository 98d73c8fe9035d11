find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(qopt-unit-tests ${sources})
qopt_configure_target(qopt-unit-tests)
get_property(libraries GLOBAL PROPERTY QOPT_LIBRARIES)
target_link_libraries(qopt-unit-tests PRIVATE ${libraries} GTest::gtest_main)
