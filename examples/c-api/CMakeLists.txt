cmake_minimum_required(VERSION 3.25)
project(Quantize LANGUAGES C)

find_package(QOpt REQUIRED COMPONENTS CAPI)

add_executable(quantize quantize.c)
target_link_libraries(quantize PRIVATE QOpt::CAPI)

enable_testing()
set(data ${PROJECT_SOURCE_DIR}/../fashion-mnist)
add_test(NAME quantize
  COMMAND quantize ${data}/classifier.tflite ${data}/calibration.npz int8.tflite)
