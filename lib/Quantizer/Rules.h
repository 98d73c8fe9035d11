//===- Rules.h - Rules that several passes apply ----------------*- C++ -*-===//

#ifndef QOPT_LIB_QUANTIZER_RULES_H
#define QOPT_LIB_QUANTIZER_RULES_H

#include "qopt/Quantizer/Annotations.h"

namespace mlir::qopt {

/// Returns whether the results of `op` must have a whole scale.
bool hasIntegerScale(Operation *op, const Scheme &scheme);

/// Returns the type that `scheme` fixes for `function`, or null.
QType getPredefinedType(MLIRContext *context,
                        std::optional<BoundedFunction> function,
                        Precision precision, const Scheme &scheme);

/// Returns the type of a quantize or dequantize op next to `value`, by which
/// training fixed its qparam, or null.
QType getTrainedType(Value value, Precision precision);

/// Returns whether `operand` is the weights of a layer, yet not a constant.
bool isComputedWeight(OpOperand &operand);

/// Returns `value` with the element type `type`, from the codes that it was
/// dequantized from if there are any. An earlier conversion is reused.
Value convertTo(OpBuilder &builder, Value value, QType type);

/// Returns the real values of the codes `value`.
Value createDequantize(OpBuilder &builder, Value value);

/// Turns what training left in a float model into quantize and dequantize pairs
/// of the scheme's signedness, and into quantized weights.
void adoptTrainedRanges(func::FuncOp function, const Scheme &scheme);

} // namespace mlir::qopt

#endif // QOPT_LIB_QUANTIZER_RULES_H
