//===- Inputs.h - Opening a function's samples ------------------*- C++ -*-===//

#ifndef QOPT_CALIBRATION_INPUTS_H
#define QOPT_CALIBRATION_INPUTS_H

#include "qopt/Format/Samples.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt {

/// Returns `inputShapes`, and with them the shapes that the samples have for
/// the inputs of `function` that are dynamic and whose defaults do not fit.
std::vector<std::string> completeShapes(func::FuncOp function, OpenSamples open,
                                        ArrayRef<std::string> inputShapes);

/// Opens samples for those of `inputs` that `function` does not have fed back.
/// Pixels are normalized as the model's metadata says.
llvm::Expected<std::unique_ptr<SampleSource>>
openInputs(func::FuncOp function, OpenSamples open,
           ArrayRef<TensorSpec> inputs);

} // namespace mlir::qopt

#endif // QOPT_CALIBRATION_INPUTS_H
