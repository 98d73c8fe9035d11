//===- qopt-translate.cpp - Convert between model files and MLIR ----------===//

#include "qopt/Format/TFLite/TFLite.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"

int main(int argc, char **argv) {
  mlir::qopt::registerModelTranslations();
  return mlir::failed(
      mlir::mlirTranslateMain(argc, argv, "qopt model translation\n"));
}
