//===- Outliers.h - More samples of a rare, loud kind -----------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_OUTLIERS_H
#define QOPT_LIB_ACCURACY_OUTLIERS_H

#include "qopt/Calibration/Workbench.h"

namespace mlir::qopt {

/// Samples that stand for a share of all inputs.
struct Population {
  std::vector<PickedSample> samples;
  double share = 1;
};

/// One or two samples that are far louder than the rest show how loud inputs
/// get, but not in which directions. If there are such, this returns ordinary
/// samples that are made as loud.
FailureOr<Population> imitateOutliers(Workbench &bench,
                                      ArrayRef<PickedSample> samples);

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_OUTLIERS_H
