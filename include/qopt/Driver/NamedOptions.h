//===- NamedOptions.h - The Driver, with options as text --------*- C++ -*-===//

#ifndef QOPT_DRIVER_NAMEDOPTIONS_H
#define QOPT_DRIVER_NAMEDOPTIONS_H

// The C API and Python take the command line's flags by name. They cannot use
// its parser, whose state is global and whose errors end the process.

#include "qopt/Codegen/Options.h"
#include "qopt/Driver/Quantize.h"

namespace mlir::qopt {

/// A flag without its dashes, and its value: "true" or "false" for a switch. A
/// flag that takes a list is repeated.
struct NamedOption {
  std::string name;
  std::string value;
};

using Progress = decltype(WorkOptions::progress);

struct CompileRequest {
  CompileOptions options;
  unsigned threads = 1;
  bool selfTest = false;
};

/// Reads the flags of `qopt compile` that do not quantize, and `threads`.
FailureOr<CompileRequest> parseCompileOptions(MLIRContext *context,
                                              ArrayRef<NamedOption> options);

/// Does to `model` what `qopt quantize` does. The samples come from `open`, or
/// from the option `calib`.
FailureOr<QuantizeResult> quantizeWithOptions(ModuleOp model, OpenSamples open,
                                              ArrayRef<NamedOption> options,
                                              Progress progress = nullptr);

/// Does what `qopt compare` does. The samples come from `open`, or from the
/// option `data`.
FailureOr<Comparison> compareWithOptions(ModuleOp reference, ModuleOp actual,
                                         OpenSamples open,
                                         ArrayRef<NamedOption> options,
                                         ArrayRef<int64_t> labels = {},
                                         Progress progress = nullptr);

} // namespace mlir::qopt

#endif // QOPT_DRIVER_NAMEDOPTIONS_H
