//===- NamedOptions.h - The Driver, with options as text --------*- C++ -*-===//

#ifndef QOPT_DRIVER_NAMEDOPTIONS_H
#define QOPT_DRIVER_NAMEDOPTIONS_H

// The command line, the C API and Python all pass their options here by name,
// so each is declared and interpreted once.

#include "qopt/Driver/Compile.h"
#include "qopt/Driver/Quantize.h"
#include "qopt/Support/Output.h"

namespace mlir::qopt {

/// A flag without its dashes, and its value: "true" or "false" for a switch. A
/// flag that takes a list is repeated.
struct NamedOption {
  std::string name;
  std::string value;
};

/// What a front end needs to offer an option.
struct OptionSpec {
  StringRef name;
  /// Empty for a switch.
  StringRef valueName;
  StringRef help;
  /// The heading under which a help text lists it.
  StringRef group = "";
  /// Whether each occurrence adds to a list.
  bool repeats = false;

  bool isSwitch() const { return valueName.empty(); }
};

/// The options that fill in `CompileOptions`.
std::vector<OptionSpec> listCompileOptions();
std::vector<OptionSpec> listImageOptions();
std::vector<OptionSpec> listQuantizeOptions();
std::vector<OptionSpec> listCompareOptions();

inline constexpr StringLiteral kReportTitle = "Quantization error";

using Progress = decltype(WorkOptions::progress);

struct CompileRequest {
  CompileOptions options;
  unsigned threads = 1;
  bool selfTest = false;
};

/// Reads the flags of `qopt compile` that do not quantize, and `threads`.
FailureOr<CompileRequest> parseCompileOptions(MLIRContext *context,
                                              ArrayRef<NamedOption> options);

/// Does what `qopt run` does, on the samples at `path`.
FailureOr<std::vector<NamedArray>>
runWithOptions(ModuleOp model, const CompileOptions &compile, StringRef path,
               ArrayRef<NamedOption> imageOptions, const RunOptions &run);

/// Returns whether the options of `qopt quantize` ask for any change by
/// themselves, as samples, a scheme or an edit do.
bool asksForChange(ArrayRef<NamedOption> options);

/// Does to `model` what `qopt quantize` does. The samples come from `open`, or
/// from the option `calib`. The files that options ask for are added to
/// `files`, or written if that is null.
FailureOr<QuantizeResult> quantizeWithOptions(ModuleOp model, OpenSamples open,
                                              ArrayRef<NamedOption> options,
                                              Progress progress = nullptr,
                                              PendingFiles *files = nullptr);

/// Does what `qopt compare` does. The samples come from `open`, or from the
/// option `data`. `title` heads the report.
FailureOr<Comparison>
compareWithOptions(ModuleOp reference, ModuleOp actual, OpenSamples open,
                   ArrayRef<NamedOption> options, ArrayRef<int64_t> labels = {},
                   Progress progress = nullptr, StringRef title = kReportTitle);

} // namespace mlir::qopt

#endif // QOPT_DRIVER_NAMEDOPTIONS_H
