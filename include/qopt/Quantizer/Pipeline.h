//===- Pipeline.h - From a float model to a quantized one -------*- C++ -*-===//

#ifndef QOPT_QUANTIZER_PIPELINE_H
#define QOPT_QUANTIZER_PIPELINE_H

#include "qopt/Quantizer/Config.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qopt {

/// The options of `--quantize-minmax`. An empty string leaves the choice to the
/// config, and then to the scheme.
struct MinMaxOptions {
  std::string scheme = "int8";
  std::string granularity;
  /// The path of a `LayerConfig`.
  std::string config;
  /// "float", "quantized" or a type, for all inputs and outputs.
  std::string ioType;
  /// The same for the inputs or the outputs alone: one entry, or one for each.
  std::vector<std::string> inputTypes, outputTypes;
  /// Entries of the form NAME=MIN:MAX.
  std::vector<std::string> ranges;
  bool staticRanges = false;
  /// "int4", "int8" or "int16".
  std::string weightsOnly;
  bool tfStyleMaxPool = false;
  bool keepRanges = false;
  bool explain = false;
  /// The name of the `RuntimeProfile` that will run the result.
  std::string runtime;
};

/// The stages of quantizing a module. A caller may record ranges after
/// `prepare`, and improve the plan after `plan`.
class Pipeline {
public:
  static FailureOr<Pipeline> create(ModuleOp module, MinMaxOptions options);

  /// Applies the config, and folds.
  LogicalResult prepare();
  /// Completes the ranges, and assigns precisions.
  LogicalResult plan();
  /// Quantizes as planned.
  LogicalResult finish();

  Scheme &getScheme() { return scheme; }
  bool hasGivenRanges() const { return !options.ranges.empty(); }
  /// Returns the float functions that the stages work on. One may be erased
  /// from the list, and is then left as it is.
  SmallVector<func::FuncOp> &getFunctions() { return functions; }

private:
  ModuleOp module;
  MinMaxOptions options;
  Scheme scheme;
  LayerConfig config;
  SmallVector<func::FuncOp> functions;
};

/// Plans the qparams of `function` anew, from its ranges and precisions.
LogicalResult planQParams(func::FuncOp function, const Scheme &scheme,
                          bool explain = false);

} // namespace mlir::qopt

#endif // QOPT_QUANTIZER_PIPELINE_H
