//===- Metrics.cpp - Measures of the error of a tensor --------------------===//

#include "qopt/Accuracy/Metrics.h"

#include "qopt/Accuracy/Fields.h"
#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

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

void OutputSums::addScores(ArrayRef<float> reference, ArrayRef<float> actual,
                           size_t width, int64_t label) {
  error.add(reference, actual);
  for (size_t row = 0; row < reference.size(); row += width, ++rows) {
    ArrayRef<float> x = reference.slice(row, width),
                    y = actual.slice(row, width);
    int64_t expected = llvm::max_element(x) - x.begin();
    int64_t chosen = llvm::max_element(y) - y.begin();
    top1 += chosen == expected;
    top5 += llvm::count_if(y, [&](float v) { return v > y[expected]; }) < 5;
    if (label < 0 || width != reference.size())
      continue;
    labelled += 1;
    referenceRight += expected == label;
    right += chosen == label;
  }
}

void OutputSums::addDecisions(ArrayRef<float> reference, ArrayRef<float> actual,
                              bool areReal, int64_t label) {
  error.add(reference, actual);
  for (auto [x, y] : llvm::zip_equal(reference, actual)) {
    bool isWhole = !areReal || (x == std::trunc(x) && y == std::trunc(y));
    bool agrees = x == y || (!isWhole && std::abs(x - y) < 0.05 * std::abs(x));
    rows += 1;
    top1 += agrees;
    top5 += agrees;
  }
  if (label < 0 || reference.size() != 1)
    return;
  labelled += 1;
  referenceRight += reference[0] == static_cast<float>(label);
  right += actual[0] == static_cast<float>(label);
}

void OutputSums::merge(const OutputSums &other) {
  error.merge(other.error);
  for (double OutputSums::*sum :
       {&OutputSums::rows, &OutputSums::top1, &OutputSums::top5,
        &OutputSums::labelled, &OutputSums::referenceRight, &OutputSums::right})
    this->*sum += other.*sum;
}
