//===- Passes.h - The passes that run a model on samples --------*- C++ -*-===//

#ifndef QOPT_ACCURACY_PASSES_H
#define QOPT_ACCURACY_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Accuracy/Passes.h.inc"

} // namespace mlir::qopt

#endif // QOPT_ACCURACY_PASSES_H
