//===- QParam.h - Scales, zero points and codes -----------------*- C++ -*-===//

#ifndef QOPT_NUMERICS_QPARAM_H
#define QOPT_NUMERICS_QPARAM_H

#include "qopt/Numerics/Interval.h"

#include <cstdint>

namespace mlir::qopt {

/// Rounds with ties away from zero, adds `offset` and clamps. NaN counts as 0.
inline int64_t roundAndClamp(double real, int64_t offset, int64_t min,
                             int64_t max) {
  // Clamping first keeps the conversion defined.
  real = std::min(
      std::max(std::isnan(real) ? 0 : real, static_cast<double>(min - offset)),
      static_cast<double>(max - offset));
  return static_cast<int64_t>(real + std::copysign(0.49999999999999994, real)) +
         offset;
}

/// A code q stands for the real number `scale` * (q - `zeroPoint`).
struct QParam {
  float scale = 1;
  int64_t zeroPoint = 0;

  float dequantize(int64_t code) const {
    return static_cast<float>(double{scale} *
                              static_cast<double>(code - zeroPoint));
  }

  /// Divides by the scale, as a quantize op does, and clamps to the codes from
  /// `min` to `max`. NaN becomes the zero point.
  int64_t quantize(float real, int64_t min, int64_t max) const {
    return roundAndClamp(real / scale, zeroPoint, min, max);
  }

  bool operator==(const QParam &) const = default;
};

/// Whose arithmetic turns ranges into qparams and constants into codes. They
/// differ in precision, in ties and in their floors under a scale.
enum class Formula { TFLite, ONE, ArmNN };

/// A set of integer codes, and the way in which reals are mapped to them.
struct Encoding {
  unsigned bits = 8;
  bool isSigned = true;
  /// The zero point is 0, and the lowest code is left unused.
  bool isSymmetric = false;
  Formula formula = Formula::TFLite;
  /// No code is greater, even if the bits would hold it.
  int64_t limit = INT64_MAX;

  int64_t getStorageMax() const {
    return (int64_t{1} << (bits - isSigned)) - 1;
  }
  int64_t getStorageMin() const { return isSigned ? -getStorageMax() - 1 : 0; }
  int64_t getMax() const { return std::min(getStorageMax(), limit); }
  int64_t getMin() const { return isSymmetric ? -getMax() : getStorageMin(); }

  /// Returns the qparam that covers a finite `range` and holds zero exactly.
  QParam choose(Interval range) const;

  /// As `choose`, but the scale is a whole number.
  QParam chooseIntegerScale(Interval range) const;

  /// Returns the reals that the lowest and the highest code stand for.
  Interval getCoveredRange(QParam qparam) const;

  /// Returns the code of a constant. Infinities saturate.
  int64_t encode(float real, QParam qparam) const;

  bool operator==(const Encoding &) const = default;
};

/// The largest code of a bias of `bits` bits. The rest of the accumulator stays
/// free for the sum of products.
int64_t getBiasLimit(unsigned bits);

/// Returns `weightScale`, raised if `bias` would otherwise pass its limit.
float fitWeightScaleToBias(float weightScale, float inputScale, float bias,
                           unsigned biasBits);

/// Returns the code of a bias whose scale is `inputScale` * `weightScale`.
int64_t encodeBias(float bias, float inputScale, float weightScale,
                   unsigned biasBits);

} // namespace mlir::qopt

#endif // QOPT_NUMERICS_QPARAM_H
