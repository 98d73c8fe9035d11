//===- acme-compile.cpp - Run all of qopt on Acme's ops -------------------===//

#include "Acme.h"

#include "qopt/Registration.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<acme::AcmeDialect>();
  acme::registerDecomposition(registry);
  qopt::registerAllDialects(registry);
  qopt::registerAllPasses();
  return asMainReturnCode(MlirOptMain(argc, argv, "Acme compiler\n", registry));
}
