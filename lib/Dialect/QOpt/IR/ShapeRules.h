//===- ShapeRules.h - What the ops' shape rules share -----------*- C++ -*-===//

#ifndef QOPT_LIB_DIALECT_QOPT_IR_SHAPERULES_H
#define QOPT_LIB_DIALECT_QOPT_IR_SHAPERULES_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

namespace mlir::qopt {

inline constexpr int64_t kDynamic = ShapedType::kDynamic;

inline bool isKnown(int64_t extent) { return extent != kDynamic; }
/// Returns whether two extents can be equal.
inline bool agree(int64_t lhs, int64_t rhs) {
  return lhs == rhs || !isKnown(lhs) || !isKnown(rhs);
}
static inline int64_t getRank(Value value) {
  return getTensorType(value).getRank();
}

/// Arithmetic on extents, in which a dynamic one spreads and none overflows.
int64_t addExtents(int64_t lhs, int64_t rhs);
int64_t multiplyExtents(ArrayRef<int64_t> extents);

bool isWithinLimits(ArrayRef<int64_t> shape);

/// Returns the text of a shape in a diagnostic, such as `[?, 3]`.
std::string describe(ArrayRef<int64_t> shape);

// Each of these checks reports a failure on `op`, and `role` names the operand.
LogicalResult requireRank(Operation *op, Value value, StringRef role,
                          int64_t min, int64_t max);
inline LogicalResult requireRank(Operation *op, Value value, StringRef role,
                                 int64_t rank) {
  return requireRank(op, value, role, rank, rank);
}
/// An absent `value` passes.
LogicalResult requireShape(Operation *op, Value value, StringRef role,
                           ArrayRef<int64_t> shape);
/// Requires a static shape with `count` elements, at any rank.
LogicalResult requireCount(Operation *op, Value value, StringRef role,
                           int64_t count = 1);
/// Requires a static shape of the given rank, with at least one element.
LogicalResult requireWeights(Operation *op, Value value, StringRef role,
                             int64_t rank);
/// Counts `axis` from the start.
LogicalResult resolveAxis(Operation *op, int64_t &axis, int64_t rank);
/// Reads an operand that holds one axis; no value if it is not a constant.
LogicalResult resolveAxis(Operation *op, Value operand, int64_t rank,
                          std::optional<int64_t> &axis);
/// Returns `extent / divisor`, which must be whole.
FailureOr<int64_t> divideExtent(Operation *op, int64_t extent, int64_t divisor);
/// Widens `shape` so that `other` broadcasts to it.
LogicalResult broadcastInto(Operation *op, Extents &shape,
                            ArrayRef<int64_t> other);

/// The rule of an op whose operands all broadcast to its one result.
LogicalResult inferBroadcastShape(Operation *op, ResultShapes &shapes);
/// Appends the shape that the operand `shape` lists, if it is a constant.
LogicalResult inferListedShape(Operation *op, Value shape,
                               ResultShapes &shapes);

/// Checks that `value` can be the elements, or codes, of a tensor of `type`.
LogicalResult verifyStorage(Operation *op, DenseElementsAttr value,
                            RankedTensorType type);

} // namespace mlir::qopt

#endif // QOPT_LIB_DIALECT_QOPT_IR_SHAPERULES_H
