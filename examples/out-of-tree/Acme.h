//===- Acme.h - The ops of an imaginary accelerator -------------*- C++ -*-===//

#ifndef QOPT_EXAMPLES_OUT_OF_TREE_ACME_H
#define QOPT_EXAMPLES_OUT_OF_TREE_ACME_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "AcmeDialect.h.inc"

#define GET_OP_CLASSES
#include "AcmeOps.h.inc"

namespace acme {

/// Tells qopt how the ops quantize, and adds the scheme "acme".
void registerQuantization(mlir::DialectRegistry &registry);

/// Tells qopt how to spell the ops in its own, so that it can run them.
void registerDecomposition(mlir::DialectRegistry &registry);

} // namespace acme

#endif // QOPT_EXAMPLES_OUT_OF_TREE_ACME_H
