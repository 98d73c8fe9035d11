//===- Passes.h - Fast convolutions -----------------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_CONV_PASSES_H
#define QOPT_CODEGEN_CONV_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt::conv {

/// Marks a function whose last two arguments are a range of pieces of work, of
/// which there are this many. Threads may run different ranges at once.
constexpr llvm::StringLiteral kSharedRangeAttrName = "kernel.shared_range";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Codegen/Conv/Passes.h.inc"

} // namespace mlir::qopt::conv

#endif // QOPT_CODEGEN_CONV_PASSES_H
