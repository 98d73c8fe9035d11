//===- RuntimeSlices.h - Slices at run-time positions -----------*- C++ -*-===//

#ifndef QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H
#define QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H

#include "mlir/IR/Operation.h"

namespace mlir::qopt {

/// TensorFlow's converter writes accesses to a list with slices whose sizes
/// only look dynamic. If `op` ends such an access, builds it before `op` with
/// static shapes and returns its value; otherwise returns null.
Value rebuildRuntimeSlice(Operation *op);

} // namespace mlir::qopt

#endif // QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H
