//===- Legalize.h - Rewrites that export needs ------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H
#define QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Quantizer/Runtime.h"

namespace mlir::qopt::tflite {

/// Makes `op` compute on floats, between dequantize and quantize ops.
void computeInFloat(Operation *op);

/// Rewrites `op` so that the runtime's kernel for it computes what `op` means,
/// or reports why none can.
LogicalResult legalizeForKernels(Operation *op, const RuntimeProfile &runtime);

/// Returns the type of the kernel that computes on `value`.
KernelTypes getKernelType(Value value);

/// Reports the ops of a legalized module that `runtime` cannot run rightly.
LogicalResult checkKernels(ModuleOp module, const RuntimeProfile &runtime);

/// Passes the uses and the name of `result` on to `replacement`, which may use
/// it.
void redirect(Value result, Operation *replacement);

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H
