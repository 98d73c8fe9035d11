//===- Translations.cpp - The formats in qopt-translate -------------------===//

#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Format/TFLite/TFLite.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qopt;

void qopt::registerModelTranslations() {
  static llvm::cl::opt<bool> buffersOutside(
      "buffers-outside",
      llvm::cl::desc(
          "Store constants after the FlatBuffer, as in models over 2 GB"));

  auto import = [](llvm::SourceMgr &sources, MLIRContext *context) {
    const llvm::MemoryBuffer *file =
        sources.getMemoryBuffer(sources.getMainFileID());
    return OwningOpRef<Operation *>(importModel(*file, context));
  };
  auto exportAs = [](ModelFormat format) {
    return [=](ModuleOp module, raw_ostream &out) {
      module.getContext()->loadDialect<QOptDialect>();
      return exportModel(module, format, out,
                         buffersOutside ? BufferPlacement::Outside
                                        : BufferPlacement::Automatic);
    };
  };
  auto addDialects = [](DialectRegistry &registry) {
    registry.insert<func::FuncDialect, quant::QuantDialect, QOptDialect>();
  };
  TranslateToMLIRRegistration("import-tflite", "Read a .tflite model", import);
  TranslateToMLIRRegistration("import-circle", "Read a .circle model", import);
  TranslateFromMLIRRegistration("export-tflite", "Write a .tflite model",
                                exportAs(ModelFormat::TFLite), addDialects);
  TranslateFromMLIRRegistration("export-circle", "Write a .circle model",
                                exportAs(ModelFormat::Circle), addDialects);
  TranslateFromMLIRRegistration(
      "list-builtins", "Write the table of TFLite and Circle operators as JSON",
      [](Operation *op, raw_ostream &out) {
        out << llvm::json::Value(describeBuiltins(op->getContext())) << '\n';
        return success();
      });
}
