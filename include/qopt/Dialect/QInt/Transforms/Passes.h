//===- Passes.h - Passes of the qint dialect --------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QINT_TRANSFORMS_PASSES_H
#define QOPT_DIALECT_QINT_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qopt::qint {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Dialect/QInt/Transforms/Passes.h.inc"

} // namespace mlir::qopt::qint

#endif // QOPT_DIALECT_QINT_TRANSFORMS_PASSES_H
