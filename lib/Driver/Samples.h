//===- Samples.h - Choosing samples to show, and checking them --*- C++ -*-===//

#ifndef QOPT_LIB_DRIVER_SAMPLES_H
#define QOPT_LIB_DRIVER_SAMPLES_H

#include "qopt/Calibration/Workbench.h"

namespace mlir::qopt {

/// Returns the first samples of a sequence, and of other data a random choice.
std::vector<size_t> listSamples(const Workbench &bench, size_t count);

/// Returns `pair` as the value of `--feedback`.
std::string spellFeedback(func::FuncOp function, FeedbackPair pair);

/// Looks in a calibrated function for signs that the samples are not what the
/// model will be given. With `isStrict`, an input that never varied is an
/// error.
LogicalResult checkInputs(func::FuncOp main, bool isStrict);

} // namespace mlir::qopt

#endif // QOPT_LIB_DRIVER_SAMPLES_H
