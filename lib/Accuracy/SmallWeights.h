//===- SmallWeights.h - Fewer codes for faster sums -------------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_SMALLWEIGHTS_H
#define QOPT_LIB_ACCURACY_SMALLWEIGHTS_H

#include "LayerNoise.h"

namespace mlir::qopt {

/// Returns the greatest code that the weights of `plan` should get. With all
/// codes it has the `usual` errors, and it is to keep `minSqnr` dB.
FailureOr<int64_t> chooseMaxCode(const Experiment &experiment,
                                 LayerNoise &layerNoise, ArrayRef<Rung> plan,
                                 const FieldErrors &usual, double minSqnr);

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_SMALLWEIGHTS_H
