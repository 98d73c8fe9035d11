//===- ControlOps.h - State and control flow --------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_CONTROLOPS_H
#define QOPT_DIALECT_QOPT_IR_CONTROLOPS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/ControlOps.h.inc"

namespace mlir::qopt {

/// Returns whether `lstm` has all four gates, the activation tanh, and no
/// peepholes, projection, normalization or diagonal weights.
bool isPlainLstm(LstmOp lstm);

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_IR_CONTROLOPS_H
