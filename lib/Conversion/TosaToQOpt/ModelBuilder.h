//===- ModelBuilder.h - Build qopt ops in place of TOSA ---------*- C++ -*-===//

#ifndef QOPT_LIB_CONVERSION_TOSATOQOPT_MODELBUILDER_H
#define QOPT_LIB_CONVERSION_TOSATOQOPT_MODELBUILDER_H

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::qopt {

/// Builds ops before a TOSA op, with inferred shapes and folded.
class ModelBuilder : public OpBuilder {
public:
  explicit ModelBuilder(Operation *source)
      : OpBuilder(source), loc(source->getLoc()) {}

  template <typename OpT, typename... Args>
  Value applyAs(Type elementType, Args... args) {
    return settle(OpT::create(*this, loc,
                              RankedTensorType::get({}, elementType), args...));
  }
  /// The result has the elements of the first operand.
  template <typename OpT, typename... Args>
  Value apply(Value first, Args... args) {
    return applyAs<OpT>(getElementTypeOrSelf(first), first, args...);
  }

  Value ints(ArrayRef<int64_t> values) {
    return createInts(*this, loc, values);
  }
  /// Returns the paddings of an op, from a pair for each axis.
  Value pairs(ArrayRef<int64_t> values) {
    return createInts(*this, loc, values, Extents{std::ssize(values) / 2, 2});
  }
  Value constant(DenseElementsAttr value) {
    return ConstantOp::create(*this, loc, value);
  }
  Value scalar(TypedAttr value) {
    return constant(DenseElementsAttr::get(
        RankedTensorType::get({}, value.getType()), value));
  }
  Value real(float value) { return scalar(getF32FloatAttr(value)); }
  Value reshape(Value input, ArrayRef<int64_t> shape) {
    return apply<ReshapeOp>(input, ints(shape));
  }
  Value transpose(Value input, ArrayRef<int64_t> axes) {
    return apply<TransposeOp>(input, ints(axes));
  }

  /// Whether an op did not fit its operands, which has been reported.
  bool hasFailed = false;

private:
  Value settle(Operation *op);

  Location loc;
};

/// Builds the layer that `op` is, or whose last op it is. Returns null if it is
/// none, or has no counterpart.
Value convertTosaLayer(ModelBuilder &b, Operation *op);

/// Returns the extents that a `tosa.const_shape` lists; nothing for other
/// values.
std::optional<Extents> getTosaShape(Value shape);

} // namespace mlir::qopt

#endif // QOPT_LIB_CONVERSION_TOSATOQOPT_MODELBUILDER_H
