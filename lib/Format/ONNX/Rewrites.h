//===- Rewrites.h - Rewrites of a model after its import --------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_ONNX_REWRITES_H
#define QOPT_LIB_FORMAT_ONNX_REWRITES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt::onnx {

/// Gives one op to each activation that old opsets had to spell out, and takes
/// out the passes over memory that exporters add to attention.
void simplifyIdioms(func::FuncOp function);

/// Makes each op between dequantize and quantize ops compute on their codes.
/// If the pairs do not surround every layer that they feed, the model stays a
/// float model, which the quantizer can finish.
void fuseQuantizePairs(func::FuncOp function);

} // namespace mlir::qopt::onnx

#endif // QOPT_LIB_FORMAT_ONNX_REWRITES_H
