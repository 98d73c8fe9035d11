//===- ExpandMath.h - Math without a C library ------------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_LOWER_EXPANDMATH_H
#define QOPT_LIB_CODEGEN_LOWER_EXPANDMATH_H

#include "qopt/Dialect/Kernel/IR/Kernel.h"

namespace mlir {
class RewritePatternSet;

namespace qopt {

/// Expands the math that `target`, which may be null, has no instruction for.
void populateMathExpansionPatterns(RewritePatternSet &patterns,
                                   kernel::TargetAttr target);

} // namespace qopt
} // namespace mlir

#endif // QOPT_LIB_CODEGEN_LOWER_EXPANDMATH_H
