//===- Limits.h - The largest input that qopt accepts -----------*- C++ -*-===//

#ifndef QOPT_SUPPORT_LIMITS_H
#define QOPT_SUPPORT_LIMITS_H

#include <algorithm>
#include <cstdint>

namespace mlir::qopt {

/// The size of any file that is read whole. Arrays of samples are not.
inline constexpr int64_t kMaxFileBytes = int64_t(8) << 30;
inline constexpr int64_t kMaxRank = 8;
/// The product of a tensor's nonzero extents. TFLite counts them in an int32.
inline constexpr int64_t kMaxElements = (int64_t(1) << 31) - 1;
/// The pixels of an image file.
inline constexpr int64_t kMaxPixels = int64_t(1) << 28;
/// The operators of a model, counting a subgraph once for each use.
inline constexpr int64_t kMaxOps = 1'000'000;
/// The depth of `if` and `while` inside each other.
inline constexpr int64_t kMaxNesting = 32;
/// The depth of brackets in MLIR and JSON text.
inline constexpr int64_t kMaxBrackets = 128;
/// A model may take this many times its file's size in memory.
inline constexpr int64_t kMaxExpansion = 256;

/// Returns the memory that a model file may expand to.
inline int64_t getExpansionLimit(int64_t fileBytes) {
  return std::min((64 << 20) + fileBytes * kMaxExpansion, 4 * kMaxFileBytes);
}

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_LIMITS_H
