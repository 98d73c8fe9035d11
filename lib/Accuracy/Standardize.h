//===- Standardize.h - Columns that each fill the range ---------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_STANDARDIZE_H
#define QOPT_LIB_ACCURACY_STANDARDIZE_H

// One scale serves a tensor badly if its columns have offsets or unlike sizes:
// a pressure of 1013 give or take 3, or an angle beside a distance. At the ends
// of a model the cure is cheap. A last layer writes each column from -1 to 1,
// and two float ops restore it; a first layer reads its input less the offsets.

#include "Channels.h"
#include "Experiment.h"

namespace mlir::qopt {

/// Has a layer round z in place of its input or result, x = z * scale + offset.
struct Standardization {
  /// Returns the one for the result or the input of a step, if that is a layer
  /// for which it gives much finer steps.
  static std::optional<Standardization>
  find(const Stepper &stepper, const Stepper::Step &step, bool isOfResult,
       ArrayRef<ChannelMoments> fit, ArrayRef<ChannelMoments> heldOut);

  /// `target` is `layer`, or a copy of it.
  void apply(WeightedOpInterface target) const;

  Operation *layer;
  WeightMatrix matrix;
  /// For each channel. An input has no scales.
  std::vector<float> offset, scale;
  Interval range;
};

/// Replaces each entry of the bias of `layer`, which must be able to have one,
/// by `change(row, entry)`.
void changeBias(WeightedOpInterface layer, int64_t rows,
                function_ref<double(int64_t, double)> change);

/// Changes the bias of `layer` as if each channel of its input were greater by
/// its offset. The layer must be able to have a bias.
void addToInput(WeightedOpInterface layer, const WeightMatrix &matrix,
                ArrayRef<float> offsets);

/// Returns whether any dense layer is read by dense layers alone.
bool hasDenseChain(func::FuncOp function);
/// Takes the offsets out of such results, where that gives much finer steps.
LogicalResult absorbOffsets(const Experiment &experiment);

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_STANDARDIZE_H
