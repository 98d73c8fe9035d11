# A plain C project that quantizes and compiles a model as part of its build.
cmake_minimum_required(VERSION 3.25)
project(Classify LANGUAGES C)

find_package(QOpt REQUIRED)

qopt_add_model(classifier
  MODEL ../fashion-mnist/classifier.tflite
  CALIB ../fashion-mnist/calibration.npz
  OPTIONS --method=minmax)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE classifier)

enable_testing()
add_test(NAME classify COMMAND classify)
set_tests_properties(classify PROPERTIES PASS_REGULAR_EXPRESSION "^class 1\n")
