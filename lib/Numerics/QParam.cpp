//===- QParam.cpp - Scales, zero points and codes -------------------------===//

#include "qopt/Numerics/QParam.h"

#include <cfloat>

using namespace mlir::qopt;

static float chooseSymmetricScale(const Encoding &encoding, double magnitude) {
  auto steps = static_cast<double>(encoding.getMax());
  switch (encoding.formula) {
  case Formula::TFLite:
    // TFLite has this floor for int8 only, and else writes a scale of zero.
    return std::max(static_cast<float>(magnitude), 5e-7f) /
           static_cast<float>(steps);
  case Formula::ONE:
    return std::max(static_cast<float>(magnitude / steps),
                    encoding.bits > 8 ? 1e-8f : 1e-5f);
  case Formula::ArmNN:
    break;
  }
  return std::max(static_cast<float>((magnitude == 0 ? 1 : magnitude) / steps),
                  FLT_MIN);
}

QParam Encoding::choose(Interval range) const {
  range = range.including(0);
  if (isSymmetric)
    return {chooseSymmetricScale(*this, range.magnitude()), 0};

  int64_t min = getMin(), max = getMax();
  if (formula == Formula::TFLite) {
    auto low = static_cast<float>(range.min);
    auto high = static_cast<float>(range.max);
    if (high - low < 1e-6f) {
      low -= 1e-6f;
      high += 1e-6f;
    }
    auto steps = static_cast<float>(max - min);
    float scale = std::isfinite(high - low) ? (high - low) / steps
                                            : high / steps - low / steps;
    return {scale,
            roundAndClamp(static_cast<float>(min) - low / scale, 0, min, max)};
  }

  if (formula == Formula::ArmNN && range.width() == 0)
    range.max = 1;
  double scale = std::max(range.width() / static_cast<double>(max - min),
                          formula == Formula::ONE ? 1e-5 : FLT_MIN);
  return {static_cast<float>(scale),
          roundAndClamp(-range.min / scale, min, min, max)};
}

QParam Encoding::chooseIntegerScale(Interval range) const {
  // Rounding the scale down, or keeping the old zero point, would clip.
  float scale = std::max(1.0f, std::ceil(choose(range).scale));
  if (isSymmetric)
    return {scale, 0};
  return {scale, roundAndClamp(-range.including(0).min / scale, getMin(),
                               getMin(), getMax())};
}

Interval Encoding::getCoveredRange(QParam qparam) const {
  return {qparam.dequantize(getMin()), qparam.dequantize(getMax())};
}

int64_t Encoding::encode(float real, QParam qparam) const {
  int64_t min = getMin(), max = getMax();
  if (formula == Formula::ArmNN)
    return qparam.quantize(real, min, max);
  float reciprocal = 1 / qparam.scale;
  if (formula == Formula::ONE && !isSymmetric && !std::isnan(real))
    return roundAndClamp((real - qparam.dequantize(min)) * reciprocal, min, min,
                         max);
  return roundAndClamp(real * reciprocal, qparam.zeroPoint, min, max);
}

int64_t mlir::qopt::getBiasLimit(unsigned bits) {
  // The rescale of a 64-bit accumulator has room for 48 bits.
  return (int64_t{1} << (std::min(bits, 48u) - 2)) - 1;
}

float mlir::qopt::fitWeightScaleToBias(float weightScale, float inputScale,
                                       float bias, unsigned biasBits) {
  double biasScale =
      std::max<double>(std::abs(bias) / double(getBiasLimit(biasBits)),
                       bias == 0 ? 0 : 2 * FLT_MIN);
  if (biasScale <= inputScale * weightScale)
    return weightScale;
  return static_cast<float>(biasScale / inputScale);
}

int64_t mlir::qopt::encodeBias(float bias, float inputScale, float weightScale,
                               unsigned biasBits) {
  int64_t limit = 2 * getBiasLimit(biasBits) + 1;
  return roundAndClamp(bias * (1 / (inputScale * weightScale)), 0, -limit,
                       limit);
}
