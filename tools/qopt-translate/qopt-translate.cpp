//===- qopt-translate.cpp - Convert between model files and MLIR ----------===//

#include "qopt/Format/ONNX/ONNX.h"
#include "qopt/Format/TFLite/TFLite.h"
#include "qopt/Support/Output.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"

int main(int argc, char **argv) {
  mlir::qopt::registerModelTranslations();
  mlir::qopt::onnx::registerTranslations();
  return mlir::qopt::runKeepingOutput(argc, argv, [](int count, char **words) {
    return mlir::mlirTranslateMain(count, words, "qopt model translation\n");
  });
}
