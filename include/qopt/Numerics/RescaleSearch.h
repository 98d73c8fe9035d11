//===- RescaleSearch.h - Cheap sequences with the same bytes ----*- C++ -*-===//

#ifndef QOPT_NUMERICS_RESCALESEARCH_H
#define QOPT_NUMERICS_RESCALESEARCH_H

// A rescale to 8 bits is a monotone function with at most 255 steps. Any other
// monotone sequence that agrees with it on both sides of each step is the same
// function, so the constants of a cheaper one can be searched for, and proved.

#include "qopt/Numerics/FixedPoint.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::qopt {

/// The rescale of one channel, and the accumulators that can reach it.
struct ChannelRescale {
  QuantizedMultiplier scale;
  int32_t zeroPoint = 0;
  int32_t min = 0, max = 0;
  int32_t lowest = 0, highest = 0;

  /// Returns the reference kernels' code.
  int32_t evaluate(int32_t accumulator) const;
};

/// Sequences from an accumulator `a` to a code that is not yet clamped.
enum class RescaleForm {
  /// `i16(((a + offset) * multiplier) >> 31) >> shift`. The offset is huge, and
  /// all but a fraction of it is lost in narrowing to 16 bits.
  WrappedHigh,
  /// The bits of `a + offset` are a float in [2^23, 2^24), and the low 16 bits
  /// of `fma(that, multiplier, addend)` are the code.
  FloatBits,
  /// `FloatBits` of `|a|`, given the sign of `a`, plus the zero point.
  MirroredFloatBits,
  /// `((a * prescale + offset) * multiplier) >> 32`, then a shift that rounds
  /// ties up.
  ScaledHigh,
  /// The reference's own two roundings, where every shift is to the right.
  RoundTwice,
  /// `qint.rescale`, which always applies.
  General,
};

/// The bits of 1.5 * 2^23, to which `FloatBits` adds the code.
constexpr int32_t kFloatBitsBase = 0x4b400000;

struct RescaleConstants {
  int32_t offset = 0;
  int32_t multiplier = 0;
  /// The addend of the float forms, and the shift of the reference's forms.
  int32_t second = 0;
};

/// A form with its constants, for channels that share instructions.
struct RescalePlan {
  RescaleForm form = RescaleForm::General;
  int32_t shift = 0;
  int32_t prescale = 1;
  llvm::SmallVector<RescaleConstants, 0> channels;
};

/// Returns the most fraction bits that `WrappedHigh` has room for.
int getWrappedHighShift(llvm::ArrayRef<ChannelRescale> channels);

/// Returns constants with which `form` gives each channel's codes for all of
/// its accumulators, if there are any. `wrappedShift` is for `WrappedHigh`.
std::optional<RescalePlan>
searchRescale(RescaleForm form, llvm::ArrayRef<ChannelRescale> channels,
              int wrappedShift = 0);

/// `(lhs * lhsMultiplier + rhs * rhsMultiplier + offset) >> shift`, in 32 bits.
struct AffineAdd {
  int32_t lhsMultiplier, rhsMultiplier, offset, shift;
};

/// Returns an affine form that, clamped to `[min, max]`, equals `reference` on
/// all pairs of 8-bit codes. The slopes are those that `reference` rounds.
std::optional<AffineAdd>
searchAffineAdd(llvm::function_ref<int32_t(int32_t, int32_t)> reference,
                double lhsSlope, double rhsSlope, double intercept, int32_t min,
                int32_t max);

} // namespace mlir::qopt

#endif // QOPT_NUMERICS_RESCALESEARCH_H
