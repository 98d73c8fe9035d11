//===- Metrics.cpp - Measures of the error of a tensor --------------------===//

#include "qopt/Accuracy/Compare.h"
#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

double qopt::toDecibels(double signal, double noise) {
  return noise == 0 ? 200
                    : std::clamp(10 * std::log10(signal / noise), -200., 200.);
}

void ErrorSums::add(ArrayRef<float> reference, ArrayRef<float> actual) {
  Interval range;
  double peak = 0;
  for (auto [exact, approximate] : llvm::zip_equal(reference, actual)) {
    if (!(std::abs(exact) < kSentinelMagnitude))
      continue;
    double x = exact,
           y = std::isfinite(approximate) ? approximate : kSentinelMagnitude;
    double error = std::abs(x - y);
    signal += x * x;
    noise += error * error;
    absolute += error;
    product += x * y;
    actualPower += y * y;
    relative += x == 0 ? 0 : error / std::abs(x);
    nonzeros += x != 0;
    count += 1;
    peak = std::max(peak, error);
    range = range.including(x);
  }
  peakRatios += range.width() > 0 ? peak / range.width() : peak;
  samples += 1;
}

void ErrorSums::merge(const ErrorSums &other) {
  for (double ErrorSums::*sum :
       {&ErrorSums::signal, &ErrorSums::noise, &ErrorSums::absolute,
        &ErrorSums::relative, &ErrorSums::product, &ErrorSums::actualPower,
        &ErrorSums::peakRatios, &ErrorSums::count, &ErrorSums::nonzeros,
        &ErrorSums::samples})
    this->*sum += other.*sum;
}

double ErrorSums::getSqnr() const { return toDecibels(signal, noise); }

double ErrorSums::getCosine() const {
  double norms = std::sqrt(signal) * std::sqrt(actualPower);
  return norms > 0 ? product / norms : noise == 0;
}
