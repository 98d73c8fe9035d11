//===- Channels.h - How channels pass through a model -----------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_CHANNELS_H
#define QOPT_LIB_ACCURACY_CHANNELS_H

#include "qopt/Accuracy/Fields.h"
#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h"

#include "llvm/ADT/IntEqClasses.h"

namespace mlir::qopt {

/// A layer's weights as a matrix with a row for each result channel. The rows
/// form groups, of which each reads its own run of input channels.
struct WeightMatrix {
  /// Returns nothing unless the weights are a constant. `channels` is the last
  /// extent of the layer's input.
  static std::optional<WeightMatrix> get(Operation *op, int64_t channels);

  /// Returns the position in the weights of an element of the matrix.
  int64_t getIndex(int64_t row, int64_t column) const {
    return isChannelLast ? column * rows + row : row * columns + column;
  }
  int64_t getInputChannel(int64_t row, int64_t column) const {
    return row / (rows / groups) * groupChannels + column % groupChannels;
  }

  int64_t rows, columns, groups, groupChannels;
  bool isChannelLast;
};

/// Returns the matrix of a step that is a layer with a computed input.
std::optional<WeightMatrix> getWeightMatrix(const Stepper &stepper,
                                            const Stepper::Step &step);

/// Finds the channels that can be multiplied by a positive gain with no effect
/// on the outputs: a layer or a constant applies it, ops that commute with it
/// carry it along, and layers take it out again.
class ChannelGraph {
public:
  ChannelGraph(const Stepper &stepper, const Readout &readout);

  /// Channels with the same number must have the same gain.
  unsigned getNumClasses() const { return classes.getNumClasses(); }
  unsigned getClass(unsigned slot, int64_t channel) const {
    return classes[firstNode[slot] + channel];
  }
  /// The class of the channels whose gain must be one.
  static constexpr unsigned kFixed = 0;

  int64_t getNumChannels(unsigned slot) const {
    return firstNode[slot + 1] - firstNode[slot];
  }

  /// Rewrites the constants so that each class is scaled by its gain.
  void scale(ArrayRef<float> gains) const;

private:
  void fix(unsigned slot);
  void link(unsigned from, unsigned to, int64_t offset = 0);
  bool isMostlyFree(unsigned slot) const;
  bool connect(const Stepper::Step &step);
  bool connectSum(const Stepper::Step &step);
  bool connectProduct(const Stepper::Step &step);
  bool connectJoin(const Stepper::Step &step);
  bool isChannelConstant(Value value, unsigned slot) const;

  const Stepper &stepper;
  std::vector<unsigned> firstNode;
  llvm::IntEqClasses classes;
  /// Constant operands that are to be scaled as the given slot is.
  SmallVector<std::pair<OpOperand *, unsigned>> constants;
  SmallVector<const Stepper::Step *> layers;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_CHANNELS_H
