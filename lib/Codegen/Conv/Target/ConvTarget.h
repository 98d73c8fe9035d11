//===- ConvTarget.h - What a target lends to the schedules ------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_TARGET_CONVTARGET_H
#define QOPT_LIB_CODEGEN_CONV_TARGET_CONVTARGET_H

#include "qopt/Codegen/Builder/KernelBuilder.h"

#include "qopt/Target/Core.h"

namespace mlir::qopt::conv {

using kernel::Method;

/// The operands of a rescale. All but `accumulators` may be scalars.
struct RescaleOperands {
  RescaleForm form;
  Value accumulators;
  Value offset, multiplier, second;
  /// An integer; a constant under `WrappedHigh`.
  Value shift;
  /// An `i16`, for the forms that do not fold it into an offset.
  Value zeroPoint;
  /// Whether codes below the zero point survive the clamp.
  bool isTwoSided;
  /// Whether the codes saturate to [0, 255].
  bool isUnsigned;
};

/// What a load of several pixels may assume.
struct PixelAccess {
  /// A vector's worth of bytes after the last pixel can be read.
  bool mayOverread;
  /// Each pixel starts at a multiple of the bytes that are loaded of it.
  bool isAligned;
};

/// One step of one accumulator.
struct Product {
  Value *sums;
  Value activations, weights;
};

/// The primitives of an instruction set. This class has portable ones.
class ConvTarget {
public:
  /// Returns the target of a module, or null after an error.
  static std::unique_ptr<ConvTarget> create(Operation *module);
  explicit ConvTarget(Core core) : core(std::move(core)) {}
  virtual ~ConvTarget() = default;

  const Core core;

  /// Returns `sums` plus one step of `method`; `sums` may be null for a partial
  /// sum. The activations of `Partial` and `Wide` may be a scalar. `Inner`
  /// takes what `getFactorPart` gives, and a scalar sum.
  virtual Value multiplyAdd(KernelBuilder &b, Method method, Value sums,
                            Value activations, Value weights) const;

  /// Returns whether the steps of `method` should come a tile at a time, after
  /// their loads.
  virtual bool takesWholeTiles(Method method) const { return false; }

  /// Adds `products`, each to another accumulator.
  virtual void multiplyAddAll(KernelBuilder &b, Method method,
                              ArrayRef<Product> products) const;

  /// Loads the factors of one step of `Inner`. LLVM neither merges the load
  /// with another nor reuses it.
  virtual Value loadFactors(KernelBuilder &b, VectorType type, Value pointer,
                            int alignment) const {
    return b.loadVolatile(type, pointer, 0, alignment);
  }

  /// A step may take several instructions, each on a part of the factors.
  virtual int64_t getFactorParts() const { return 1; }
  virtual Value getFactorPart(KernelBuilder &b, Value factors,
                              int64_t part) const {
    return factors;
  }

  /// Returns `vector` with the scalar `sums` in these `lanes`.
  virtual Value insertSums(KernelBuilder &b, Value vector, ArrayRef<Value> sums,
                           ArrayRef<int64_t> lanes) const;

  /// Returns the bytes that `indices` name, each within its own 16 of `bytes`.
  /// Only a core that emulates dot products needs this.
  virtual Value pickBytes(KernelBuilder &b, Value bytes, Value indices) const {
    llvm_unreachable("the target has no shuffle of bytes");
  }

  /// Takes accumulators to saturated 8-bit codes.
  virtual Value rescale(KernelBuilder &b, const RescaleOperands &rescale) const;

  /// Saturates 32-bit lanes to 8 bits, after adding the `i16` `zeroPoint` if
  /// there is one.
  virtual Value narrow(KernelBuilder &b, Value codes, Value zeroPoint,
                       bool isUnsigned) const;

  /// Returns `affine` of two vectors of codes, saturated to 8 bits. `load`
  /// gives a number of that type, as a scalar.
  using LoadNumber = function_ref<Value(Type, int64_t)>;
  virtual Value addCodes(KernelBuilder &b, Value lhs, Value rhs,
                         const AffineAdd &affine, LoadNumber load) const;

  /// Loads one or more adjacent vectors of `type`, of the `available` that are
  /// each used once.
  virtual SmallVector<Value> loadStream(KernelBuilder &b, Type type,
                                        Value pointer, int64_t offset,
                                        int64_t available) const {
    return {b.load(type, pointer, offset)};
  }

  /// Loads a vector of several registers, in one instruction if there is one.
  virtual Value loadGroup(KernelBuilder &b, VectorType type,
                          Value pointer) const {
    return b.load(type, pointer);
  }

  /// Loads the activations of a `Matrix` step: `depth` bytes for each of
  /// `pixels`, or `padding` for one without an offset.
  virtual Value loadPixels(KernelBuilder &b, Value pointer,
                           ArrayRef<std::optional<int64_t>> pixels,
                           int64_t depth, int8_t padding,
                           const PixelAccess &access) const;

  /// Loads `count` bytes that are `stride` apart into the first of `lanes`.
  virtual Value loadStrided(KernelBuilder &b, Value pointer, int64_t stride,
                            int64_t count, int64_t lanes) const;
  virtual void storeStrided(KernelBuilder &b, Value bytes, Value pointer,
                            int64_t stride, int64_t count) const;

  /// Returns the second rounding of `RoundTwice`, whose `shifts` are negative.
  static Expr shiftRounding(Expr high, Expr shifts, bool isTwoSided);

protected:
  /// Returns the float whose low bits are the code of a `FloatBits` form.
  static Expr scaleFloatBits(KernelBuilder &b, Value accumulators,
                             Value multiplier, Value addend);
};

std::unique_ptr<ConvTarget> createAArch64Target(const Core &core);
std::unique_ptr<ConvTarget> createArmDSPTarget(const Core &core);
std::unique_ptr<ConvTarget> createHeliumTarget(const Core &core);
std::unique_ptr<ConvTarget> createRISCVTarget(const Core &core,
                                              kernel::TargetAttr target);
std::unique_ptr<ConvTarget> createX86Target(const Core &core);

/// Products of 8-bit codes fit a 16-bit sum while the magnitudes of their
/// weights add up to no more than this.
constexpr int64_t kPartialSumBudget = 255;

/// Returns the input channels that one step of `method` consumes.
int64_t getStepDepth(Method method, const Core &core);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_TARGET_CONVTARGET_H
