//===- Floats.h - Fast scans over arrays of floats --------------*- C++ -*-===//

#ifndef QOPT_NUMERICS_FLOATS_H
#define QOPT_NUMERICS_FLOATS_H

#include "qopt/Numerics/Interval.h"

#include "llvm/ADT/ArrayRef.h"

namespace mlir::qopt {

/// Returns the range of the values that are not NaN.
Interval findRange(llvm::ArrayRef<float> values);

/// Clamps to `bounds`, and rounds to the nearest multiple of `step` unless that
/// is zero. There must be fewer than 2^22 steps in the bounds.
struct Rounding {
  float step = 0;
  Interval bounds = Interval::everything();

  /// The two arrays may be the same.
  void apply(llvm::ArrayRef<float> from, float *to) const;

  bool operator==(const Rounding &) const = default;
};

/// Sums and extremes for each position along a tensor's last axis.
struct ChannelMoments {
  ChannelMoments() = default;
  explicit ChannelMoments(size_t channels);

  void add(llvm::ArrayRef<float> values);
  void merge(const ChannelMoments &other);

  Interval getRange(size_t channel) const {
    return {min[channel], max[channel]};
  }
  double getVariance(size_t channel) const;

  std::vector<float> min, max, sum, sumOfSquares;
  size_t rows = 0;
};

} // namespace mlir::qopt

#endif // QOPT_NUMERICS_FLOATS_H
