# Firmware that checks and times a model on QEMU's MPS3 AN547 board, whose
# Cortex-M55 also runs the code of the smaller cores.
#
#   cmake -B build --toolchain gcc.cmake -DMODEL=int8.tflite
#   cmake --build build && ctest --test-dir build -V
cmake_minimum_required(VERSION 3.25)
project(Firmware LANGUAGES C)

find_package(QOpt REQUIRED)
set(MODEL "" CACHE FILEPATH "A quantized model")

# The core and the float ABI are those of the toolchain file.
qopt_add_model(net MODEL ${MODEL} OPTIONS --self-test)

set(self_test ${CMAKE_CURRENT_BINARY_DIR}/net.model/net_test.c)
set_source_files_properties(${self_test} PROPERTIES GENERATED ON)
add_executable(firmware board.c ${self_test})
target_compile_options(firmware PRIVATE -ffreestanding)
target_link_options(firmware PRIVATE -nostdlib -T ${CMAKE_CURRENT_SOURCE_DIR}/an547.ld)
target_link_libraries(firmware PRIVATE net ${BUILTINS})

enable_testing()
add_test(NAME self-test
  COMMAND qemu-system-arm -M mps3-an547 -nodefaults -display none -nic none
          -semihosting -kernel $<TARGET_FILE:firmware>)
