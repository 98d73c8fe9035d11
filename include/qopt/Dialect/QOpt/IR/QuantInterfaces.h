//===- QuantInterfaces.h - How ops quantize ---------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_H
#define QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_H

#include "qopt/Numerics/Interval.h"

#include "mlir/IR/OpDefinition.h"

namespace mlir::qopt {

/// Where the qparam of an op's results comes from.
enum class QParamKind { MinMax, Predefined, IntegerScale, Propagate };

/// Functions whose results have a qparam that schemes fix in advance.
enum class BoundedFunction { Logistic, Tanh, Softmax, LogSoftmax, L2Normalize };

/// When the results of an op are whole numbers.
enum class Wholeness { Always, Operands };

/// Why operands and results can share a qparam. Schemes differ in the kinds
/// that they honour, and in the direction.
enum class TieKind {
  /// The same elements in another arrangement: reshape, transpose.
  View,
  /// Some of the elements: gather, strided slice, split, unpack.
  Part,
  /// The elements of several operands: concatenation, pack, pad with a value,
  /// one-hot.
  Join,
  /// The largest element of each window.
  MaxPool,
  /// Any other op whose TFLite kernel cannot rescale: average pool, pad, slice,
  /// squeeze, resize, maximum, select and the like.
  Kernel,
};

struct QParamRule {
  QParamKind kind = QParamKind::MinMax;
  /// Each of these three details belongs to one kind.
  BoundedFunction function = BoundedFunction::Logistic;
  Wholeness wholeness = Wholeness::Always;
  TieKind tie = TieKind::Kernel;

  static QParamRule minMax() { return {}; }
  static QParamRule predefined(BoundedFunction function) {
    return {.kind = QParamKind::Predefined, .function = function};
  }
  static QParamRule integerScale(Wholeness wholeness = Wholeness::Always) {
    return {.kind = QParamKind::IntegerScale, .wholeness = wholeness};
  }
  static QParamRule propagate(TieKind tie) {
    return {.kind = QParamKind::Propagate, .tie = tie};
  }
};

struct WeightLayout {
  /// Operand numbers. `bias` is negative if the op cannot have one.
  int input;
  int weights;
  int bias;
  /// The axis of the weights that runs over the result's channels.
  int channelAxis;
  /// The axis that runs over the input's channels; negative if depthwise.
  int inputAxis;

  bool isDepthwise() const { return inputAxis < 0; }
};

/// A fused activation function, numbered as in TFLite's schema.
enum class FusedKind { None, Relu, ReluN1To1, Relu6, Tanh, SignBit };

/// Returns the bounds on the results of a function.
Interval getBounds(FusedKind kind);
Interval getBounds(BoundedFunction function);

/// Returns the activation that is fused into `op`, which may be any op.
FusedKind getFusedKindOf(Operation *op);

/// Marks the ops whose ODS definition implements `Interface`.
template <typename Interface>
struct Implements {
  template <typename ConcreteType>
  class Impl : public OpTrait::TraitBase<ConcreteType, Impl> {};
};

} // namespace mlir::qopt

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h.inc"

#endif // QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_H
