//===- Interval.h - A closed interval of real numbers -----------*- C++ -*-===//

#ifndef QOPT_NUMERICS_INTERVAL_H
#define QOPT_NUMERICS_INTERVAL_H

#include <algorithm>
#include <cmath>
#include <limits>

namespace mlir::qopt {

/// The real numbers from `min` to `max`. The default is the empty interval.
struct Interval {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  double min = kInfinity;
  double max = -kInfinity;

  static Interval everything() { return {-kInfinity, kInfinity}; }

  bool empty() const { return !(min <= max); }
  bool isFinite() const {
    return !empty() && std::isfinite(min) && std::isfinite(max);
  }
  double width() const { return max - min; }
  double magnitude() const { return std::max(-min, max); }

  /// The smallest interval that holds both.
  Interval hull(Interval other) const {
    return {std::min(min, other.min), std::max(max, other.max)};
  }
  Interval including(double value) const { return hull({value, value}); }

  /// What is left of this interval once its values are clamped to `bounds`.
  Interval clampedTo(Interval bounds) const {
    return {std::clamp(min, bounds.min, bounds.max),
            std::clamp(max, bounds.min, bounds.max)};
  }

  bool operator==(const Interval &) const = default;
};

} // namespace mlir::qopt

#endif // QOPT_NUMERICS_INTERVAL_H
