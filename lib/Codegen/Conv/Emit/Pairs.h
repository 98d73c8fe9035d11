//===- Pairs.h - Weights that would saturate a pair -------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_EMIT_PAIRS_H
#define QOPT_LIB_CODEGEN_CONV_EMIT_PAIRS_H

// Without a dot product, x86 multiplies bytes fastest in pairs whose sum
// saturates at 16 bits. Few pairs of weights are large enough for that, and
// fewer if the input channels are shuffled to suit them. The second weight of
// such a pair is the *excess*, which gets a step of its own.
//
// A vector of weights has four input channels for each of its lanes.

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::qopt::conv {

bool hasExcess(ArrayRef<int32_t> vector);

/// Moves the excess out of a vector of weights, and returns it as a vector like
/// that.
SmallVector<int32_t, 0> splitExcess(MutableArrayRef<int32_t> vector);

/// Shuffles the eight input channels of two steps, each of which has the same
/// vectors of `lanes` lanes, for the least excess. Returns which channels each
/// step then has, a byte for each.
std::pair<int32_t, int32_t> shuffleSteps(MutableArrayRef<int32_t> first,
                                         MutableArrayRef<int32_t> second,
                                         int64_t lanes);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_EMIT_PAIRS_H
