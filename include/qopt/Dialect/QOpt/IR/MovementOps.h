//===- MovementOps.h - Shapes and data movement -----------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_H
#define QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/MovementOps.h.inc"

namespace mlir::qopt {

/// Returns `input` reshaped to `shape`, in which one extent may be dynamic.
Value createReshape(OpBuilder &builder, Location loc, Value input,
                    ArrayRef<int64_t> shape);

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_H
