//===- ModelFuzzer.cpp - Fuzz the reader of model files -------------------===//

// Whatever imports must export to a file that imports again, and must survive
// the fixing of its shapes.

#include "qopt/Dialect/QOpt/Transforms/FixShapes.h"
#include "qopt/Format/TFLite/TFLite.h"

using namespace mlir;
using namespace mlir::qopt;

// NOLINTBEGIN(readability-identifier-naming)

/// The MLIR library is not instrumented, and would trip over the poison that
/// its inline allocators leave.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // A context is slow to create, and never frees an attribute.
  static std::optional<MLIRContext> context;
  static unsigned runs = 0;
  static std::string error;
  if (runs++ % 1000 == 0)
    context.emplace(MLIRContext::Threading::DISABLED)
        .printOpOnDiagnostic(false);
  ScopedDiagnosticHandler keep(
      &*context, [](Diagnostic &diagnostic) { error = diagnostic.str(); });

  OwningOpRef<ModuleOp> model = importModel(
      {llvm::toStringRef(ArrayRef(data, size)), "input"}, &*context);
  if (!model)
    return 0;
  for (ModelFormat format : {ModelFormat::TFLite, ModelFormat::Circle}) {
    std::string bytes;
    llvm::raw_string_ostream os(bytes);
    if (succeeded(exportModel(*model, format, os)) &&
        !importModel({bytes, "export"}, &*context))
      llvm::report_fatal_error(Twine("an exported model does not import: ") +
                               error);
  }
  (void)fixShapes(*model);
  return 0;
}

// NOLINTEND(readability-identifier-naming)
