//===- Tosa.h - Conversions from and to TOSA --------------------*- C++ -*-===//

#ifndef QOPT_CONVERSION_TOSA_TOSA_H
#define QOPT_CONVERSION_TOSA_TOSA_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt {

/// Adds TOSA and the dialect that it converts to.
void registerTosaDialects(DialectRegistry &registry);

/// Converts whatever float TOSA `module` holds. The qopt dialect must be
/// loaded.
LogicalResult convertTosaToQOpt(ModuleOp module);

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Conversion/Tosa/Passes.h.inc"

} // namespace mlir::qopt

#endif // QOPT_CONVERSION_TOSA_TOSA_H
