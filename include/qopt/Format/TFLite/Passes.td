//===- Passes.td - Passes that prepare an export -----------*- tablegen -*-===//

#ifndef QOPT_FORMAT_TFLITE_PASSES_TD
#define QOPT_FORMAT_TFLITE_PASSES_TD

include "mlir/Pass/PassBase.td"

def LegalizeForExportPass : Pass<"qopt-legalize-for-export", "::mlir::ModuleOp"> {
  let summary = "Rewrite a model into what its file format's runtime accepts";
  let description = [{
    Export always runs this pass first, so that the writer decides nothing.
    For both formats it expands batch norm, writes absent biases that must be
    present, assigns initial values in a function that is called once, and gives
    each result a tensor of its own.

    For TFLite it also expands Circle's normalizations, splits off activations
    that a kernel would ignore, requantizes around ops that copy codes between
    unlike qparams, and computes in float where there is no integer kernel. What
    the runtime would still reject or misread is refused with the reason.
  }];
  let options = [
    Option<"format", "format", "::mlir::qopt::ModelFormat",
           "::mlir::qopt::ModelFormat::TFLite", "The file format",
           [{::llvm::cl::values(
             clEnumValN(::mlir::qopt::ModelFormat::TFLite, "tflite", "TFLite"),
             clEnumValN(::mlir::qopt::ModelFormat::Circle, "circle", "Circle"))}]>,
  ];
}

#endif // QOPT_FORMAT_TFLITE_PASSES_TD
