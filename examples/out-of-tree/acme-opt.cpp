//===- acme-opt.cpp - Run qopt's passes on Acme's ops ---------------------===//

#include "Acme.h"

#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Quantizer/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<acme::AcmeDialect, arith::ArithDialect, func::FuncDialect,
                  qopt::QOptDialect, quant::QuantDialect>();
  acme::registerQuantization(registry);
  qopt::registerQuantizerPasses();
  return asMainReturnCode(
      MlirOptMain(argc, argv, "Acme pass driver\n", registry));
}
