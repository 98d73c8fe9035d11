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

/// Reorders `taps` into groups of `size`, filled up with empty taps, so that no
/// channel's sum over a group can overflow 16 bits. There is at least one.
std::vector<Tap> packTaps(ArrayRef<Tap> taps, int64_t size);

/// Estimates how many groups `packTaps` makes of `count` taps, on which the
/// heaviest channel has weights whose magnitudes add up to `magnitude`.
int64_t estimateGroups(int64_t count, int64_t magnitude, int64_t size);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_EMIT_TAPPACKING_H
