//===- QOpt.h - The qopt dialect and its core ops ---------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_QOPT_H
#define QOPT_DIALECT_QOPT_IR_QOPT_H

// The other ops are in ControlOps.h, MathOps.h, MovementOps.h and NNOps.h.

#include "qopt/Dialect/QOpt/IR/AccuracyInterfaces.h"
#include "qopt/Dialect/QOpt/IR/OpInterfaces.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "qopt/Dialect/QOpt/IR/QOptDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qopt/Dialect/QOpt/IR/QOptAttrs.h.inc"

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/CoreOps.h.inc"

namespace mlir::qopt {

//===----------------------------------------------------------------------===//
// Names
//===----------------------------------------------------------------------===//

inline constexpr StringLiteral kNameAttr = "qopt.name";
inline constexpr StringLiteral kNamesAttr = "qopt.names";
inline constexpr StringLiteral kSignatureAttr = "qopt.signature";
inline constexpr StringLiteral kSignatureNameAttr = "qopt.signature_name";

/// On an op: the name of the type in which it is to compute.
inline constexpr StringLiteral kPrecisionAttr = "qopt.precision";

/// On an argument: the number of the result that it takes in the next run.
inline constexpr StringLiteral kFeedbackAttr = "qopt.feedback";

/// Returns whether a caller can pass a tensor of type `output` back as `input`.
bool canFeedBack(Type output, Type input);

/// Returns the name of an op's result or a function's argument; empty if it has
/// none. The name of a function's result is the result attribute `kNameAttr`.
StringRef getTensorName(Value value);

/// Names an op's result or a function's argument. The arguments of other
/// regions have no names.
void setTensorName(Value value, const Twine &name);

//===----------------------------------------------------------------------===//
// Types and constants
//===----------------------------------------------------------------------===//

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}
inline ArrayRef<int64_t> getShape(Value value) {
  return getTensorType(value).getShape();
}
inline bool isQuantized(Value value) {
  return isa<quant::QuantizedType>(getTensorType(value).getElementType());
}

/// Returns the type in which elements of `type` are stored: `type` itself, or
/// the signless or unsigned integer that holds a quantized type's codes.
Type getStorageType(Type type);

/// Returns the values or codes of a constant; null for any other value.
DenseElementsAttr getConstant(Value value);

/// Returns the elements of a constant of integers, such as axes or paddings,
/// saturated to 32 bits.
std::optional<Extents> getConstantInts(Value value);

/// Creates a constant of `i32`: a vector, or a tensor of `shape`.
Value createInts(OpBuilder &builder, Location loc, ArrayRef<int64_t> values,
                 std::optional<ArrayRef<int64_t>> shape = std::nullopt);

/// Returns the storage of a tensor of real zeros: the zero point, if quantized.
DenseElementsAttr getRealZeros(RankedTensorType type);

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

inline int64_t normalizeAxis(int64_t axis, int64_t rank) {
  return axis < 0 ? axis + rank : axis;
}

/// Returns the constant `axes` of a verified op, counted from the start, sorted
/// and without repeats.
Extents getNormalizedAxes(Value axes, int64_t rank);

/// The elements `begin + i * stride` for `i < size`.
struct SliceRange {
  int64_t begin;
  int64_t size;
  int64_t stride;
};

/// Gives the results of `op` the shapes that follow from its operands, whatever
/// they had; they stay as they are if those depend on a value that is not a
/// constant. This lets a builder pass result types of any shape.
LogicalResult inferResultShapes(Operation *op);

//===----------------------------------------------------------------------===//
// Evaluation
//===----------------------------------------------------------------------===//

/// Applies the scalar meaning of `op` to `operands`, which are broadcast and
/// need not have the shapes of the op's own. Quantized operands are given as
/// `f32`, and a quantized result comes back as `f32`. Each step rounds to `f32`
/// and uses the host's math library, as TFLite does to fill its tables.
DenseElementsAttr evaluateElementwise(ElementwiseOpInterface op,
                                      ArrayRef<DenseElementsAttr> operands);

/// Returns the real values of a constant of type `type` with the given codes.
DenseElementsAttr dequantizeElements(DenseElementsAttr codes,
                                     RankedTensorType type);

/// Returns the codes that `qopt.quantize` gives `values` in `type`.
DenseElementsAttr quantizeElements(DenseElementsAttr values,
                                   RankedTensorType type);

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_IR_QOPT_H
