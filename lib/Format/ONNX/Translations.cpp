//===- Translations.cpp - ONNX in qopt-translate --------------------------===//

#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Format/ONNX/ONNX.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qopt;

void onnx::registerTranslations() {
  TranslateToMLIRRegistration(
      "import-onnx", "Read an .onnx model",
      [](llvm::SourceMgr &sources, MLIRContext *context) {
        const llvm::MemoryBuffer *file =
            sources.getMemoryBuffer(sources.getMainFileID());
        StringRef path = file->getBufferIdentifier();
        return OwningOpRef<Operation *>(
            importModel(*file, context, path == "<stdin>" ? "" : path));
      });
  TranslateFromMLIRRegistration(
      "export-onnx", "Write an .onnx model", exportModel,
      [](DialectRegistry &registry) {
        registry.insert<func::FuncDialect, quant::QuantDialect, QOptDialect>();
      });
  TranslateFromMLIRRegistration(
      "list-onnx-operators", "List the ONNX operators that can be imported",
      [](Operation *, raw_ostream &out) {
        out << llvm::join(listOperators(), "\n") << '\n';
        return success();
      });
}
