//===- Improve.h - Losing less to quantization ------------------*- C++ -*-===//

#ifndef QOPT_ACCURACY_IMPROVE_H
#define QOPT_ACCURACY_IMPROVE_H

// Each function here is one pass of `Passes.td`, which describes it. They work
// on a calibrated float function, and leave a float function.

#include "qopt/Calibration/Workbench.h"
#include "qopt/Quantizer/Scheme.h"

namespace mlir::qopt {

/// Returns for each float tensor bounds to which it can be clamped with no
/// effect on the outputs. They are empty for a tensor that nothing reads.
DenseMap<Value, Interval> findRelevantRanges(func::FuncOp function);

/// A logarithm or a normalization magnifies faint inputs, such as silence,
/// which calibration data seldom holds. If `function` has such an op, this adds
/// faint copies of a few samples. It comes before calibration.
void addFaintProbes(func::FuncOp function, Workbench &bench);

/// Needs no samples, and comes before precisions are assigned.
void trimRanges(func::FuncOp function, const Scheme &scheme);

LogicalResult equalizeChannels(func::FuncOp function, Workbench &bench,
                               const Scheme &scheme);
LogicalResult clipRanges(func::FuncOp function, Workbench &bench,
                         const Scheme &scheme);
LogicalResult recoverWeights(func::FuncOp function, Workbench &bench,
                             const Scheme &scheme);

struct WideningGoal {
  /// The SQNR in dB that every field of every output is to keep.
  double minSqnr = 20;
  /// ONE's goal in its place: the mean absolute error may lie this far on the
  /// way from that of the int16 model to that of the 8-bit one.
  std::optional<double> errorRatio;
  /// Whether to recover the weights, for whichever precisions are chosen.
  bool recovers = true;
  /// The ops whose precision the user has chosen.
  DenseSet<Operation *> fixedOps;
};

/// Moves to float the ops after the last layer, or those that only rearrange
/// the inputs, if the goal is missed otherwise and they are a cause.
LogicalResult widenBoundaries(func::FuncOp function, Workbench &bench,
                              const Scheme &scheme, const WideningGoal &goal);

/// Returns whether rounding the activations as planned leaves so little of the
/// outputs that to fit the weights to it would be to train the model anew.
FailureOr<bool> isBeyondRecovery(func::FuncOp function, Workbench &bench,
                                 const Scheme &scheme);

/// Returns the estimated time of the result over that of the model as it was.
FailureOr<double> widenLayers(func::FuncOp function, Workbench &bench,
                              const Scheme &scheme, const WideningGoal &goal);

/// Returns the samples to which no weights are fitted.
std::vector<size_t> getHeldOutSamples(const Workbench &bench);

} // namespace mlir::qopt

#endif // QOPT_ACCURACY_IMPROVE_H
