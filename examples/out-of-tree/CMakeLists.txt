# A dialect that knows nothing of qopt, quantized by an installed qopt.
cmake_minimum_required(VERSION 3.25)
project(Acme LANGUAGES C CXX)

find_package(QOpt REQUIRED COMPONENTS Libraries)

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR})

set(LLVM_TARGET_DEFINITIONS Acme.td)
mlir_tablegen(AcmeDialect.h.inc -gen-dialect-decls)
mlir_tablegen(AcmeDialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(AcmeOps.h.inc -gen-op-decls)
mlir_tablegen(AcmeOps.cpp.inc -gen-op-defs)

add_library(Acme Acme.cpp ${TABLEGEN_OUTPUT})
target_link_libraries(Acme PUBLIC QOpt::Dialect)

add_executable(acme-opt acme-opt.cpp Quantization.cpp)
target_link_libraries(acme-opt PRIVATE Acme QOpt::Quantizer)

add_executable(acme-compile acme-compile.cpp Decomposition.cpp)
target_link_libraries(acme-compile PRIVATE Acme QOpt::Registration)

enable_testing()
configure_file(test/lit.cfg.py.in test/lit.cfg.py @ONLY)
add_test(NAME lit COMMAND ${LLVM_TOOLS_BINARY_DIR}/lit -v ${CMAKE_CURRENT_BINARY_DIR}/test)
