//===- AArch64.cpp - NEON, dotprod and i8mm -------------------------------===//

#include "Target/ConvTarget.h"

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
};
} // namespace

AArch64Target::AArch64Target(kernel::TargetAttr target) {
  table.registers = 32;
  table.forms = {RescaleForm::WrappedHigh, RescaleForm::FloatBits,
                 RescaleForm::RoundTwice};
  table.loadCycles = table.broadcastCycles = 1;
  table.loadInterference = 0.5;
  table.epilogueCycles = 4;
  table.hasLaneOperands = true;
  table.offers = {{Method::Float, 4, 1, 8}, {Method::Wide, 8, 2, 6, 2}};
  if (target.hasFeature("dotprod")) {
    table.offers.push_back({Method::Dot, 4, 1, 6});
    if (target.hasFeature("i8mm"))
      table.offers.push_back({Method::Matrix, 4, 1, 6});
    return;
  }
  table.offers.push_back({Method::Partial, 8, 1, 6, 2});
  table.offers.push_back({Method::Partial, 16, 2, 6, 4});
  table.offers.push_back({Method::Planar, 16, 2, 6, 4});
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
    return scaleFloatBits(b, sums, rescale).toInt(16).saturate(8);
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

std::unique_ptr<ConvTarget>
conv::createAArch64Target(kernel::TargetAttr target) {
  return std::make_unique<AArch64Target>(target);
}
