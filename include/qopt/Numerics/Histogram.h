//===- Histogram.h - Counts of floats, and ranges from them -----*- C++ -*-===//

#ifndef QOPT_NUMERICS_HISTOGRAM_H
#define QOPT_NUMERICS_HISTOGRAM_H

#include "qopt/Numerics/Interval.h"

#include "llvm/ADT/ArrayRef.h"

#include <array>
#include <bit>
#include <vector>

namespace mlir::qopt {

/// Counts values in 64 bins per octave. Since the bins are fixed, it needs no
/// range in advance, and histograms merge exactly in any order.
class Histogram {
public:
  struct Bin {
    /// Bins are numbered by the high bits of their floats.
    uint32_t number;
    Interval span;
    uint64_t count;
  };

  static constexpr uint32_t kNumBins = 1 << 15;

  /// Counts every `stride`th value.
  void add(llvm::ArrayRef<float> values, size_t stride = 1);
  void add(uint32_t bin, uint64_t count) { getCounter(bin) += count; }
  void merge(const Histogram &other);

  /// Returns the finite bins that are in use, in rising order. Zeros have a
  /// span of no width. With `range`, bins outside it are dropped and the rest
  /// cut.
  std::vector<Bin> getBins(Interval range = Interval::everything()) const;

  // These choose among the values within `range`, for codes of `steps` steps.

  /// Returns the value below which `percent` of them lie.
  double getPercentile(Interval range, double percent) const;
  /// Returns the range with the least squared error of rounding and clipping.
  Interval minimizeSquaredError(Interval range, double steps,
                                bool isSymmetric) const;
  /// Returns the range whose codes lose the least information.
  Interval minimizeDivergence(Interval range, double steps) const;

  /// Spreads the counts over `count` equal parts of `range`.
  std::vector<double> resample(Interval range, size_t count) const;

private:
  static constexpr uint32_t kBinsPerOctave = 64;

  uint64_t &getCounter(uint32_t bin) {
    uint16_t &page = pageOfOctave[bin / kBinsPerOctave];
    if (page == 0) {
      counts.resize(counts.size() + kBinsPerOctave);
      page = counts.size() / kBinsPerOctave;
    }
    return counts[(page - 1) * kBinsPerOctave + bin % kBinsPerOctave];
  }

  /// Counted from 1; 0 for an octave that is not in use.
  std::array<uint16_t, kNumBins / kBinsPerOctave> pageOfOctave{};
  std::vector<uint64_t> counts;
};

} // namespace mlir::qopt

#endif // QOPT_NUMERICS_HISTOGRAM_H
