//===- Passes.h - Fast convolutions -----------------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_CONV_PASSES_H
#define QOPT_CODEGEN_CONV_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt::conv {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Codegen/Conv/Passes.h.inc"

} // namespace mlir::qopt::conv

#endif // QOPT_CODEGEN_CONV_PASSES_H
