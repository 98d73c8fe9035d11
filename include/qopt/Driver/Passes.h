//===- Passes.h - The Driver as a pass --------------------------*- C++ -*-===//

#ifndef QOPT_DRIVER_PASSES_H
#define QOPT_DRIVER_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Driver/Passes.h.inc"

} // namespace mlir::qopt

#endif // QOPT_DRIVER_PASSES_H
