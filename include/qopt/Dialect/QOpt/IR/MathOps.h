//===- MathOps.h - Elementwise ops and reductions ---------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MATHOPS_H
#define QOPT_DIALECT_QOPT_IR_MATHOPS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include <cmath>

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/MathOps.h.inc"

#endif // QOPT_DIALECT_QOPT_IR_MATHOPS_H
