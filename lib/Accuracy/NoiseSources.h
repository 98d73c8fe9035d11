//===- NoiseSources.h - What each rounding costs ----------------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_NOISESOURCES_H
#define QOPT_LIB_ACCURACY_NOISESOURCES_H

#include "LayerNoise.h"

namespace mlir::qopt {

/// A source of noise, and the ops that must all be wider to be rid of it.
struct NoiseSource {
  SmallVector<size_t> steps;
  /// What it causes at the outputs while the narrowest of them is on the
  /// quickest rung, keeps only its weights in 8 bits, or is in float.
  std::array<double, 3> noise{};
};

/// Measures each rounding of `plan` alone. Together they cause the `overall`
/// errors, and a field that keeps `ample` dB even so has no say. With
/// `skipsCodes`, floats take the place of 16-bit codes.
FailureOr<std::vector<NoiseSource>>
findNoiseSources(const Experiment &experiment, LayerNoise &layerNoise,
                 ArrayRef<Rung> plan, const FieldErrors &overall, double ample,
                 bool skipsCodes);

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_NOISESOURCES_H
