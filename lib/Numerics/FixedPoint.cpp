//===- FixedPoint.cpp - Integer rescaling, to the bit ---------------------===//

#include "qopt/Numerics/FixedPoint.h"

using namespace mlir::qopt;

QuantizedMultiplier QuantizedMultiplier::fromReal(double real) {
  int shift = 0;
  int64_t multiplier = std::llround(std::ldexp(std::frexp(real, &shift), 31));
  if (multiplier > INT32_MAX) {
    multiplier /= 2;
    ++shift;
  }
  if (multiplier == 0 || shift < -31)
    return {};
  return {static_cast<int32_t>(multiplier), shift};
}
