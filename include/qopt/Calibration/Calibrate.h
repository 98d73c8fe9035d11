//===- Calibrate.h - Ranges from samples ------------------------*- C++ -*-===//

#ifndef QOPT_CALIBRATION_CALIBRATE_H
#define QOPT_CALIBRATION_CALIBRATE_H

#include "qopt/Calibration/Statistics.h"
#include "qopt/Calibration/Workbench.h"
#include "qopt/Quantizer/Scheme.h"

namespace mlir::qopt {

struct CalibrationOptions {
  /// The name of a `RangeMethod`; empty for the scheme's.
  std::string method;
  RangeChoice choice;
  /// Files of statistics from earlier runs, which are merged with the new ones.
  std::vector<std::string> loadPaths;
  /// Record all that any method needs, so that the result is worth saving.
  bool recordsEverything = false;
};

/// Runs the samples of `bench`, which may be null if statistics are loaded, and
/// annotates `function` with ranges and sentinels. The state of a model passes
/// from each sample to the next.
FailureOr<Statistics> calibrate(func::FuncOp function, Workbench *bench,
                                const Scheme &scheme,
                                const CalibrationOptions &options = {});

} // namespace mlir::qopt

#endif // QOPT_CALIBRATION_CALIBRATE_H
