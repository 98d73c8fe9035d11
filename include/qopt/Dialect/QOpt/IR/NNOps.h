//===- NNOps.h - Layers of neural networks ----------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_NNOPS_H
#define QOPT_DIALECT_QOPT_IR_NNOPS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/NNOps.h.inc"

namespace mlir::qopt {

/// Marks a layer with a float input and 8-bit weights that, as TFLite's
/// dynamic-range kernels do, rounds its input to 8 bits at run time.
inline constexpr StringLiteral kDynamicRangeAttr = "qopt.dynamic_range";

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_IR_NNOPS_H
