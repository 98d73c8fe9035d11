//===- NNOps.h - Layers of neural networks ----------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_NNOPS_H
#define QOPT_DIALECT_QOPT_IR_NNOPS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/NNOps.h.inc"

#endif // QOPT_DIALECT_QOPT_IR_NNOPS_H
