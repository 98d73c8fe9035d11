//===- Quantize.h - Quantize a model, and compare two -----------*- C++ -*-===//

#ifndef QOPT_DRIVER_QUANTIZE_H
#define QOPT_DRIVER_QUANTIZE_H

#include "qopt/Accuracy/Compare.h"
#include "qopt/Calibration/Calibrate.h"
#include "qopt/Quantizer/Pipeline.h"

namespace mlir::qopt {

struct QuantizeOptions : MinMaxOptions {
  QuantizeOptions() { scheme = "auto"; }

  /// "best" or "minmax"; empty for the scheme's.
  std::string method;
  CalibrationOptions calibration;
  WorkOptions work;
  /// The SQNR in dB that `auto` keeps, and below which a warning is given.
  double minSqnr = 20;
  /// ONE's target for mixed precision, from 0 (all int16) to 1 (all 8 bits).
  std::optional<double> errorRatio;
  /// Whether to measure the result's error.
  bool measures = true;
};

struct QuantizeResult {
  /// The error on some of the samples, if there are any.
  std::optional<Comparison> comparison;
  /// Whole if `recordsEverything` was asked for.
  Statistics statistics;
  /// The layers that are not of the scheme's own type.
  LayerConfig config;
  /// The estimated time over that of the model without the measured widening.
  double slowdown = 1;

  void printSummary(raw_ostream &os) const;
};

/// Quantizes `model` in place; on failure it is left in between. `open` may be
/// null if the ranges come from elsewhere.
FailureOr<QuantizeResult> quantizeModel(ModuleOp model, OpenSamples open,
                                        const QuantizeOptions &options = {});

struct ComparisonOptions {
  WorkOptions work;
  /// The class of each sample.
  std::vector<int64_t> labels;
  /// At most this many samples serve the errors of single layers.
  size_t layerSamples = 64;
};

/// Measures the error of `actual` against `reference`, on samples for the
/// latter.
FailureOr<Comparison> compareModels(ModuleOp reference, ModuleOp actual,
                                    OpenSamples open,
                                    const ComparisonOptions &options = {});

/// Adds to `comparison` the time that each layer of `model` takes here.
LogicalResult timeLayers(Comparison &comparison, ModuleOp model,
                         ArrayRef<std::string> inputShapes = {});

/// The changes that apply to a model once it is quantized, each spelled as its
/// flag of `qopt quantize`.
struct ModelEdits {
  std::string requantize;
  std::vector<std::string> forcedQParams, copiedQParams;
  bool fakeQuantize = false;
};

LogicalResult editModel(ModuleOp model, const ModelEdits &edits);

} // namespace mlir::qopt

#endif // QOPT_DRIVER_QUANTIZE_H
