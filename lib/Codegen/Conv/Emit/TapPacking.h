//===- TapPacking.h - Taps in groups that fit 16 bits -----------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_EMIT_TAPPACKING_H
#define QOPT_LIB_CODEGEN_CONV_EMIT_TAPPACKING_H

#include "Layer.h"

#include <array>

namespace mlir::qopt::conv {

/// The most output channels that share an order of taps.
constexpr int64_t kMostChains = 4;

/// A tap of the window, with an 8-bit weight for each of some output channels.
struct Tap {
  int32_t index = 0;
  std::array<int8_t, kMostChains> weights = {};
};

/// Returns the taps on which any of `channels` has a weight. One whose weights
/// exceed 8 bits is listed several times.
std::vector<Tap> listTaps(const Layer &layer, ArrayRef<int64_t> channels);

/// Taps in groups, over which no channel's sum can overflow 16 bits.
struct TapList {
  /// There are `counts[0]` groups of `groupSize` taps, and then `counts[1]` of
  /// one tap fewer, so that few empty taps are needed to fill them.
  int64_t groupSize = 0;
  std::array<int64_t, 2> counts = {};
  std::vector<Tap> rows;

  int64_t getGroupCount() const { return counts[0] + counts[1]; }
  int64_t getTapCount() const {
    return getGroupCount() * groupSize - counts[1];
  }
};

TapList packTaps(ArrayRef<Tap> taps, int64_t groupSize);

/// Estimates the counts that `packTaps` gives `count` taps, on which the
/// heaviest channel has weights whose magnitudes add up to `magnitude`.
TapList estimateGroups(int64_t count, int64_t magnitude, int64_t groupSize);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_EMIT_TAPPACKING_H
