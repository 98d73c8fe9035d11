//===- QInt.h - Ops of the qint dialect -------------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QINT_IR_QINT_H
#define QOPT_DIALECT_QINT_IR_QINT_H

#include "qopt/Dialect/QInt/IR/QIntDialect.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#define GET_OP_CLASSES
#include "qopt/Dialect/QInt/IR/QIntOps.h.inc"

#endif // QOPT_DIALECT_QINT_IR_QINT_H
