//===- Floats.cpp - Fast scans over arrays of floats ----------------------===//

#include "qopt/Numerics/Floats.h"

#include <cstring>

using namespace mlir::qopt;
using llvm::ArrayRef;

// Compilers do not vectorize these loops by themselves, since that would change
// the order of sums and the treatment of NaN.
using Lanes = float __attribute__((vector_size(16)));
static constexpr size_t kLanes = sizeof(Lanes) / sizeof(float);
static constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename T>
static T load(const float *from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
static void store(float *to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

// These two return `bound` if `x` is NaN.
template <typename T>
static T lower(T x, T bound) {
  return x < bound ? x : bound;
}

template <typename T>
static T higher(T x, T bound) {
  return x > bound ? x : bound;
}

/// Calls `body` with a zero of `Lanes` or of `float`, and the first index.
template <typename Body>
static void forEachGroup(size_t count, Body body) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    body(Lanes{}, i);
  for (; i < count; ++i)
    body(0.0f, i);
}

Interval mlir::qopt::findRange(ArrayRef<float> values) {
  Lanes low[2] = {Lanes{} + kInfinity, Lanes{} + kInfinity};
  Lanes high[2] = {-low[0], -low[0]};
  for (; values.size() >= 2 * kLanes; values = values.drop_front(2 * kLanes)) {
    Lanes first = load<Lanes>(values.data());
    Lanes second = load<Lanes>(values.data() + kLanes);
    low[0] = lower(first, low[0]);
    low[1] = lower(second, low[1]);
    high[0] = higher(first, high[0]);
    high[1] = higher(second, high[1]);
  }
  Interval range;
  for (size_t lane = 0; lane < kLanes; ++lane)
    range = range.hull({low[0][lane], high[0][lane]})
                .hull({low[1][lane], high[1][lane]});
  for (float value : values)
    if (!std::isnan(value))
      range = range.including(value);
  return range;
}

void Rounding::apply(ArrayRef<float> from, float *to) const {
  auto min = static_cast<float>(bounds.min),
       max = static_cast<float>(bounds.max);
  // Adding this leaves no bits for a fraction.
  float shift = step == 0 ? 0 : 0x1.8p23f;
  float scale = step == 0 ? 1 : step, reciprocal = 1 / scale;
  const float *source = from.data();
  forEachGroup(from.size(), [=]<typename T>(T zero, size_t i) {
    T clamped = lower(higher(load<T>(source + i), zero + min), zero + max);
    store(to + i, (clamped * reciprocal + shift - shift) * scale);
  });
}

ChannelMoments::ChannelMoments(size_t channels)
    : min(channels, kInfinity), max(channels, -kInfinity), sum(channels),
      sumOfSquares(channels) {}

void ChannelMoments::add(ArrayRef<float> values) {
  float *low = min.data(), *high = max.data();
  float *first = sum.data(), *second = sumOfSquares.data();
  for (; !values.empty(); values = values.drop_front(min.size()), ++rows) {
    const float *row = values.data();
    forEachGroup(min.size(), [=]<typename T>(T, size_t c) {
      T x = load<T>(row + c);
      store(low + c, lower(x, load<T>(low + c)));
      store(high + c, higher(x, load<T>(high + c)));
      store(first + c, load<T>(first + c) + x);
      store(second + c, load<T>(second + c) + x * x);
    });
  }
}

void ChannelMoments::merge(const ChannelMoments &other) {
  for (size_t c = 0; c < min.size(); ++c) {
    min[c] = std::min(min[c], other.min[c]);
    max[c] = std::max(max[c], other.max[c]);
    // A sample with a NaN adds nothing.
    if (std::isfinite(other.sumOfSquares[c])) {
      sum[c] += other.sum[c];
      sumOfSquares[c] += other.sumOfSquares[c];
    }
  }
  rows += other.rows;
}

double ChannelMoments::getVariance(size_t channel) const {
  double count = std::max<double>(rows, 1), mean = sum[channel] / count;
  return std::max(sumOfSquares[channel] / count - mean * mean, 0.0);
}
