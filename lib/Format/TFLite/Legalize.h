//===- Legalize.h - Rewrites that export needs ------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H
#define QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

namespace mlir::qopt::tflite {

/// Makes `op` compute on floats, between dequantize and quantize ops.
void computeInFloat(Operation *op);

/// Rewrites `op` so that TFLite's kernel for it computes what `op` means, or
/// reports why none can.
LogicalResult legalizeForKernels(Operation *op);

/// Passes the uses and the name of `result` on to `replacement`, which may use
/// it.
void redirect(Value result, Operation *replacement);

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_LEGALIZE_H
