//===- CoreCheck.h - Whether the running core suits the code ----*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_LOWER_CORECHECK_H
#define QOPT_LIB_CODEGEN_LOWER_CORECHECK_H

#include "qopt/Dialect/Kernel/IR/Kernel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt {

/// Builds, in `function`, an `i1` that says whether the core has the extensions
/// and the vector length of `target`. Returns null if the core cannot be asked.
Value checkCore(ImplicitLocOpBuilder &b, func::FuncOp function,
                kernel::TargetAttr target);

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_LOWER_CORECHECK_H
