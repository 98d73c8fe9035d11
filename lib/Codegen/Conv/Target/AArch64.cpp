//===- AArch64.cpp - NEON, dotprod and i8mm -------------------------------===//

#include "Target/ConvTarget.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
class AArch64Target : public ConvTarget {
public:
  explicit AArch64Target(kernel::TargetAttr target);

  Value multiplyAdd(KernelBuilder &b, Method method, Value sums,
                    Value activations, Value weights) const override;
  Value rescale(KernelBuilder &b,
                const RescaleOperands &rescale) const override;
  Value addCodes(KernelBuilder &b, Value lhs, Value rhs,
                 const AffineAdd &affine, LoadNumber load) const override;
  SmallVector<Value> loadStream(KernelBuilder &b, Type type, Value pointer,
                                int64_t offset,
                                int64_t available) const override;

private:
  bool isWide;
};
} // namespace

AArch64Target::AArch64Target(kernel::TargetAttr target)
    : isWide(target.hasFeature("i8mm")) {
  table.registers = 32;
  table.forms = {RescaleForm::WrappedHigh, RescaleForm::FloatBits,
                 RescaleForm::RoundTwice};
  // These cores multiply 32-bit integers at a quarter of the rate of floats.
  static constexpr StringLiteral kSlowMultipliers[] = {
      "cortex-a57",   "cortex-a72", "cortex-a76",
      "cortex-a76ae", "cortex-a77", "neoverse-n1"};
  if (llvm::is_contained(kSlowMultipliers, target.getCpu()))
    llvm::erase(table.forms, RescaleForm::WrappedHigh);
  table.avoidsPairs =
      llvm::is_contained({"cortex-a53", "cortex-a55"}, target.getCpu());

  table.loadCycles = table.broadcastCycles = 1;
  table.loadInterference = 0.5;
  table.epilogueCycles = 4;
  table.hasLaneOperands = true;
  table.offers = {{Method::Float, 4, 1, 8}, {Method::Wide, 8, 3, 6, 2}};
  if (target.hasFeature("dotprod")) {
    table.offers.push_back({Method::Dot, 4, 1, 6});
    if (target.hasFeature("i8mm"))
      table.offers.push_back({Method::Matrix, 4, 1, 6});
    return;
  }
  table.offers.push_back({Method::Partial, 8, 2, 6, 2});
  table.offers.push_back({Method::Partial, 16, 3, 6, 4});
  table.offers.push_back({Method::Planar, 16, 2.5, 6, 4});
}

static Expr callNEON(KernelBuilder &b, StringRef name,
                     ArrayRef<Value> operands) {
  return b.intrinsic("aarch64.neon." + name, operands[0].getType(), operands);
}

/// Calls an instruction on each register of 32-bit lanes.
static Expr mapNEON(KernelBuilder &b, StringRef name, Value lhs, Value rhs) {
  return b.mapRegisters(4, {lhs, rhs}, [&](ArrayRef<Value> operands) {
    return callNEON(b, name, operands);
  });
}

Value AArch64Target::multiplyAdd(KernelBuilder &b, Method method, Value sums,
                                 Value activations, Value weights) const {
  if (method == Method::Dot)
    return callNEON(b, "sdot", {sums, weights, activations});
  if (method == Method::Matrix)
    return callNEON(b, "smmla", {sums, activations, weights});
  return ConvTarget::multiplyAdd(b, method, sums, activations, weights);
}

Value AArch64Target::rescale(KernelBuilder &b,
                             const RescaleOperands &rescale) const {
  Value sums = rescale.accumulators;
  int64_t lanes = getLanes(sums);
  switch (rescale.form) {
  case RescaleForm::WrappedHigh: {
    Expr halves = mapNEON(b, "sqdmulh", sums, rescale.multiplier).toInt(16);
    return (halves >> b.spread(b.expr(rescale.shift).toInt(16), lanes))
        .saturate(8);
  }
  case RescaleForm::FloatBits:
    return scaleFloatBits(b, sums, rescale.multiplier, rescale.second)
        .toInt(16)
        .saturate(8);
  case RescaleForm::RoundTwice: {
    Expr high = mapNEON(b, "sqrdmulh", sums, rescale.multiplier);
    // The shift rounds ties up, and the reference rounds them away from zero.
    if (rescale.isTwoSided)
      high = high + (high >> 31);
    return narrow(b, mapNEON(b, "srshl", high, rescale.second),
                  rescale.zeroPoint, rescale.isUnsigned);
  }
  default:
    return ConvTarget::rescale(b, rescale);
  }
}

Value AArch64Target::addCodes(KernelBuilder &b, Value lhs, Value rhs,
                              const AffineAdd &affine, LoadNumber load) const {
  int64_t lanes = getLanes(lhs);
  if (lanes != 16)
    return ConvTarget::addCodes(b, lhs, rhs, affine, load);
  // Shifts share one pipeline, so codes are made unsigned and widened by table.
  auto word = [&](int64_t value) {
    return b.spread(load(b.getI32Type(), value), 4);
  };
  Expr offset = word(affine.offset - 128 * (int64_t{affine.lhsMultiplier} +
                                            affine.rhsMultiplier));
  std::pair<Value, Value> terms[] = {
      {b.expr(lhs) ^ -128, word(affine.lhsMultiplier)},
      {b.expr(rhs) ^ -128, word(affine.rhsMultiplier)}};
  SmallVector<Value> sums(4, offset);
  for (auto [codes, multiplier] : terms)
    for (auto [quarter, sum] : llvm::enumerate(sums)) {
      SmallVector<int32_t> order(16, KernelBuilder::kZeroLane);
      for (int32_t lane = 0; lane < 4; ++lane)
        order[4 * lane] = 4 * quarter + lane;
      sum =
          b.reinterpret(b.shuffle(codes, order), b.getI32Type()) * multiplier +
          sum;
    }
  SmallVector<int32_t> highHalves;
  for (int32_t lane = 0; lane < lanes; ++lane)
    highHalves.push_back(2 * lane + 1);
  return (b.shuffle(b.reinterpret(b.concat(sums), b.getI16Type()),
                    highHalves) >>
          (affine.shift - 16))
      .saturate(8);
}

SmallVector<Value> AArch64Target::loadStream(KernelBuilder &b, Type type,
                                             Value pointer, int64_t offset,
                                             int64_t available) const {
  // Wide cores decode single loads fastest, and LLVM pairs no volatile ones.
  if (isWide && available > 1) {
    Value single = b.load(type, pointer, offset);
    single.getDefiningOp<LLVM::LoadOp>().setVolatile_(true);
    return {single};
  }
  auto vector = cast<VectorType>(type);
  if (available < 4 || table.avoidsPairs ||
      vector.getNumElements() * vector.getElementTypeBitWidth() != 128)
    return ConvTarget::loadStream(b, type, pointer, offset, available);
  Value four = b.intrinsic("aarch64.neon.ld1x4",
                           LLVM::LLVMStructType::getLiteral(
                               b.getContext(), SmallVector<Type>(4, type)),
                           b.advance(pointer, offset));
  return llvm::map_to_vector(
      llvm::seq<int64_t>(4), [&](int64_t index) -> Value {
        return LLVM::ExtractValueOp::create(b, four, index);
      });
}

std::unique_ptr<ConvTarget>
conv::createAArch64Target(kernel::TargetAttr target) {
  return std::make_unique<AArch64Target>(target);
}
