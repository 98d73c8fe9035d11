//===- AccuracyInterfaces.h - How ops pass errors on ------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_H
#define QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_H

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h"

#include "mlir/IR/BuiltinAttributes.h"

#include "qopt/Dialect/QOpt/IR/QOptEnums.h.inc"

namespace mlir::qopt {

/// How gains on the channels of an op's operands reach its result.
struct ChannelFlow {
  enum Kind {
    Blocked,
    /// Channel `c` of the first operand is the result's `c + offset`.
    First,
    /// All operands have the result's gains, as in a sum.
    All,
    /// One operand has the result's gains, as in a product.
    Any,
    /// The result has the channels of each operand in turn.
    Joined,
  };

  /// Return the flow of an op whose operand is `input`.
  static ChannelFlow ofJoin(Value input, int64_t axis);
  static ChannelFlow ofPad(Value paddings);
  static ChannelFlow ofReduction(Value input, Value axes);

  Kind kind;
  int64_t offset = 0;
  /// `First` holds only if the result has this many more channels.
  int64_t added = 0;
};

/// One axis of a convolution or a pool.
struct WindowAxis {
  Padding padding;
  int64_t size;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t getSpan() const { return (size - 1) * dilation + 1; }
  /// Returns the number of windows along `extent` cells.
  int64_t getOutputExtent(int64_t extent) const;
  /// Returns the number of padding cells before the first of `extent` cells.
  int64_t getPaddingBefore(int64_t extent) const;
};

/// On a softmax: the least of the rows' largest logits, over all samples.
inline constexpr StringLiteral kLowestPeakAttr = "qopt.lowest_peak";

/// Returns the logit below which `softmax` tells none apart.
double getLeastLogit(Operation *softmax, double beta);

} // namespace mlir::qopt

#include "qopt/Dialect/QOpt/IR/AccuracyInterfaces.h.inc"

#endif // QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_H
