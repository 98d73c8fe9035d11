//===- Transposes.h - Remove changes of layout ------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_TRANSFORMS_TRANSPOSES_H
#define QOPT_DIALECT_QOPT_TRANSFORMS_TRANSPOSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt {

/// Does what `--qopt-remove-transposes` does.
void removeTransposes(func::FuncOp function);

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_TRANSFORMS_TRANSPOSES_H
