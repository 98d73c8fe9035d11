//===- RuntimeSlices.h - Slices at run-time positions -----------*- C++ -*-===//

#ifndef QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H
#define QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

namespace mlir::qopt {

/// The integer `offset + base`, or `offset - base`, where `base` is null or
/// holds one element.
struct Index {
  bool operator==(const Index &) const = default;

  Value base;
  int64_t offset = 0;
  bool isNegated = false;
};

/// Traces each element of a short list of integers, or fails.
std::optional<SmallVector<Index>> traceIndices(Value list, unsigned depth = 12);

/// Returns whether `slice` spans every axis but the first, and how it starts
/// and how long it is there.
bool matchRows(SliceOp slice, Index &begin, Index &size);

/// Converters spell a loop's reads and writes of a sequence as slices whose
/// shapes depend on the data. Returns a result of static shape that can replace
/// that of `op`, or null.
Value rebuildRuntimeSlice(Operation *op);

} // namespace mlir::qopt

#endif // QOPT_LIB_DIALECT_QOPT_TRANSFORMS_RUNTIMESLICES_H
