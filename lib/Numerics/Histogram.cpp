//===- Histogram.cpp - Counts of floats, and ranges from them -------------===//

#include "qopt/Numerics/Histogram.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir::qopt;
using llvm::ArrayRef;

static constexpr unsigned kDroppedBits = 17;
static constexpr uint32_t kNegative = Histogram::kNumBins / 2;

void Histogram::add(ArrayRef<float> values, size_t stride) {
  // Zeros come in runs, whose increments would wait for each other.
  uint64_t zeros = 0;
  for (size_t i = 0; i < values.size(); i += stride) {
    if (values[i] == 0)
      ++zeros;
    else
      ++getCounter(std::bit_cast<uint32_t>(values[i]) >> kDroppedBits);
  }
  if (zeros > 0)
    getCounter(0) += zeros;
}

void Histogram::merge(const Histogram &other) {
  for (const Bin &bin : other.getBins())
    add(bin.number, bin.count);
}

std::vector<Histogram::Bin> Histogram::getBins(Interval range) const {
  std::vector<Bin> bins;
  for (uint32_t i = 0; i < kNumBins; ++i) {
    // Negative floats fall as their bits rise.
    uint32_t number = i < kNegative ? kNumBins - 1 - i : i - kNegative;
    uint16_t page = pageOfOctave[number / kBinsPerOctave];
    if (page == 0) {
      i += kBinsPerOctave - 1;
      continue;
    }
    uint64_t count =
        counts[(page - 1) * kBinsPerOctave + number % kBinsPerOctave];
    double near = std::bit_cast<float>(number << kDroppedBits);
    double far = near == 0
                     ? 0
                     : std::bit_cast<float>(((number + 1) << kDroppedBits) - 1);
    Interval span{std::min(near, far), std::max(near, far)};
    if (count > 0 && std::isfinite(near) && span.max >= range.min &&
        span.min <= range.max)
      bins.push_back({number, span.clampedTo(range), count});
  }
  return bins;
}

double Histogram::getPercentile(Interval range, double percent) const {
  std::vector<Bin> bins = getBins(range);
  double rank = 0;
  for (const Bin &bin : bins)
    rank += static_cast<double>(bin.count) * percent / 100;
  for (const Bin &bin : bins) {
    auto count = static_cast<double>(bin.count);
    if (rank <= count)
      return bin.span.min + bin.span.width() * rank / count;
    rank -= count;
  }
  return range.max;
}

/// Shrinks one end of `range` at a time, to where `cost` is least.
static Interval searchEnds(Interval range,
                           llvm::function_ref<double(Interval)> cost) {
  Interval best = range;
  double least = cost(best);
  for (int round = 0; round < 2; ++round) {
    for (double Interval::*end : {&Interval::max, &Interval::min}) {
      Interval candidate = best;
      for (int i = 1; i <= 160 && range.*end != 0; ++i) {
        candidate.*end = range.*end * std::pow(0.97, i);
        if (double value = cost(candidate); value < least) {
          least = value;
          best = candidate;
        }
      }
    }
  }
  return best;
}

Interval Histogram::minimizeSquaredError(Interval range, double steps,
                                         bool isSymmetric) const {
  std::vector<Bin> bins = getBins(range);
  auto cost = [&](Interval kept) {
    if (isSymmetric)
      kept = {-kept.magnitude(), kept.magnitude()};
    double step = kept.width() / steps, error = 0;
    for (const Bin &bin : bins) {
      double x = (bin.span.min + bin.span.max) / 2;
      double clipped = x - std::clamp(x, kept.min, kept.max);
      error += static_cast<double>(bin.count) *
               (clipped * clipped + std::min(x * x, step * step / 12));
    }
    return error;
  };
  range = range.including(0);
  if (!isSymmetric)
    return searchEnds(range, cost);
  double magnitude = searchEnds({0, range.magnitude()}, cost).max;
  return range.clampedTo({-magnitude, magnitude});
}

std::vector<double> Histogram::resample(Interval range, size_t count) const {
  std::vector<double> parts(count);
  double scale =
      range.width() > 0 ? static_cast<double>(count) / range.width() : 0;
  for (const Bin &bin : getBins(range)) {
    double from = (bin.span.min - range.min) * scale;
    double to = (bin.span.max - range.min) * scale;
    size_t first = std::min<size_t>(from, count - 1);
    if (to <= static_cast<double>(first + 1)) {
      parts[first] += static_cast<double>(bin.count);
      continue;
    }
    for (size_t i = first; i < count && static_cast<double>(i) < to; ++i)
      parts[i] += static_cast<double>(bin.count) *
                  (std::min<double>(to, i + 1) - std::max<double>(from, i)) /
                  (to - from);
  }
  return parts;
}

Interval Histogram::minimizeDivergence(Interval range, double steps) const {
  constexpr size_t kParts = 2048;
  range = range.including(0);
  // Zero has a code of its own, so it costs no information.
  Histogram nonzero = *this;
  nonzero.getCounter(0) = 0;
  std::vector<double> parts = nonzero.resample(range, kParts);
  double total = llvm::sum_of(parts);
  if (total == 0 || steps >= kParts)
    return range;

  auto locate = [&](double x) -> size_t {
    return std::lround((x - range.min) / range.width() * kParts);
  };
  // The Kullback-Leibler divergence from the clipped values to their codes,
  // where each code spreads its unclipped values over the parts in use.
  return searchEnds(range, [&](Interval kept) {
    size_t begin = locate(kept.min), end = locate(kept.max);
    auto codes = static_cast<size_t>(steps) + 1;
    if (end < begin + codes)
      return Interval::kInfinity;
    ArrayRef<double> inside = ArrayRef(parts).slice(begin, end - begin);
    std::vector<double> clipped = inside.vec();
    clipped.front() += llvm::sum_of(ArrayRef(parts).take_front(begin));
    clipped.back() += llvm::sum_of(ArrayRef(parts).drop_front(end));
    double keptShare = llvm::sum_of(inside) / total, divergence = 0;
    for (size_t code = 0; code < codes; ++code) {
      size_t from = code * inside.size() / codes;
      size_t size = (code + 1) * inside.size() / codes - from;
      ArrayRef<double> seen = ArrayRef(clipped).slice(from, size);
      double used = size - llvm::count(seen, 0.0);
      double level = std::max(llvm::sum_of(inside.slice(from, size)), 1e-4);
      for (double count : seen)
        if (count > 0)
          divergence += count * std::log(count * used * keptShare / level);
    }
    return keptShare > 0 ? divergence : Interval::kInfinity;
  });
}
