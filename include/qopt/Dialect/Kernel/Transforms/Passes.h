//===- Passes.h - Passes of the kernel dialect ------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_H
#define QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;

namespace qopt::kernel {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Dialect/Kernel/Transforms/Passes.h.inc"

/// Adds the pattern that turns a `kernel.conv` into linalg ops.
void populateDecomposePatterns(RewritePatternSet &patterns);

} // namespace qopt::kernel
} // namespace mlir

#endif // QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_H
