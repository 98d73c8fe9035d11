//===- Statistics.h - What calibration records ------------------*- C++ -*-===//

#ifndef QOPT_CALIBRATION_STATISTICS_H
#define QOPT_CALIBRATION_STATISTICS_H

#include "qopt/Numerics/Histogram.h"

#include "llvm/Support/Error.h"

#include <map>

namespace mlir::qopt {

struct TensorStatistics {
  /// Leaves out NaN and the values that stand for infinity.
  Interval range;
  bool sawInfinity = false;
  /// Whether it saw a finite value that stands for infinity, such as -FLT_MAX.
  bool sawLimit = false;
  /// For the input of a softmax, the least that a row's largest value has been.
  double lowestPeak = Interval::kInfinity;
  Histogram histogram;
  /// The range of each sample, in order; empty unless it was asked for.
  std::vector<Interval> sampleRanges;

  /// Adds what was seen in later samples.
  void merge(const TensorStatistics &later);

  /// Returns whether some values are those of a mask or a pad: infinite, or
  /// huge and set far apart from the rest.
  bool hasSentinel() const;
};

/// The statistics of a model's tensors, by name.
struct Statistics {
  std::map<std::string, TensorStatistics> tensors;

  void merge(const Statistics &later);

  static llvm::Expected<Statistics> parse(llvm::StringRef json);
  static llvm::Expected<Statistics> load(llvm::StringRef path);
  void print(llvm::raw_ostream &os) const;
};

enum class RangeMethod {
  MinMax,
  Percentile,
  SamplePercentile,
  MovingAverage,
  MSE,
  Entropy,
};

llvm::Expected<RangeMethod> parseRangeMethod(llvm::StringRef name);

/// How a range follows from statistics.
struct RangeChoice {
  RangeMethod method = RangeMethod::MinMax;
  /// By default 0.01 and 99.99 of values, and 1 and 99 of samples.
  std::optional<double> minPercentile, maxPercentile;
  /// The moving average takes the extremes of this many samples at a time, and
  /// moves toward them by `averageWeight` of the distance.
  int64_t averageBatch = 16;
  double averageWeight = 0.1;
  /// The codes for which MSE and entropy choose.
  unsigned bits = 8;
  bool isSymmetric = false;

  llvm::Error verify() const;
  bool needsEveryValue() const;
  bool needsSampleRanges() const;

  /// `tensor` must have a range.
  Interval choose(const TensorStatistics &tensor) const;
};

} // namespace mlir::qopt

#endif // QOPT_CALIBRATION_STATISTICS_H
