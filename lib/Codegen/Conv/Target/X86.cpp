//===- X86.cpp - AVX2, AVX-VNNI and AVX-512 -------------------------------===//

#include "Target/ConvTarget.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
class X86Target : public ConvTarget {
public:
  explicit X86Target(kernel::TargetAttr target);

  Value multiplyAdd(KernelBuilder &b, Method method, Value sums,
                    Value activations, Value weights) const override;
  Value rescale(KernelBuilder &b,
                const RescaleOperands &rescale) const override;
  Value narrow(KernelBuilder &b, Value codes, Value zeroPoint,
               bool isUnsigned) const override;

private:
  bool hasVNNI;
};
} // namespace

X86Target::X86Target(kernel::TargetAttr target) {
  bool isWide = target.hasFeature("avx512bw") && target.hasFeature("avx512vl");
  hasVNNI = target.hasFeature(isWide ? "avx512vnni" : "avxvnni");
  table.registers = isWide ? 32 : 16;
  table.registerBytes = table.byteLanes = isWide ? 64 : 32;
  table.forms = {RescaleForm::FloatBits, RescaleForm::MirroredFloatBits};
  table.loadCycles = isWide ? 1 : 0.5;
  table.broadcastCycles = 0.5;
  table.loadInterference = 0.15;
  table.epilogueCycles = 2.5;
  table.hasUnsignedDot = true;
  for (int64_t lanes = 8; lanes <= table.registerBytes / 4; lanes *= 2) {
    // Half a register costs at least half as much, and on many cores as much.
    double cycles = lanes == 16 ? 1 : 0.6;
    table.offers.push_back({Method::Dot, lanes, hasVNNI ? cycles : 2.5 * cycles,
                            hasVNNI ? 4. : 2.});
    table.offers.push_back({Method::Pair, lanes, cycles, 4});
    table.offers.push_back({Method::Wide, lanes, 2 * cycles, 2});
    table.offers.push_back({Method::Float, lanes, cycles, 4});
  }
  // The products that stand in for a dot product need registers of their own.
  if (!hasVNNI)
    table.registers -= 4;
}

/// Calls an instruction that AVX2 and AVX-512 both have.
static Expr callAVX(KernelBuilder &b, StringRef name, Type element, Value lhs,
                    Value rhs) {
  auto type = cast<VectorType>(lhs.getType());
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  auto result = VectorType::get(bits / 8 / getBytes(element), element);
  if (bits == 512)
    return b.intrinsic("x86.avx512." +
                           (name == "pmadd.wd" ? "pmaddw.d" : name) + ".512",
                       result, {lhs, rhs});
  return b.intrinsic("x86.avx2." + name, result, {lhs, rhs});
}

Value X86Target::multiplyAdd(KernelBuilder &b, Method method, Value sums,
                             Value activations, Value weights) const {
  if (method != Method::Dot && method != Method::Pair)
    return ConvTarget::multiplyAdd(b, method, sums, activations, weights);
  if (hasVNNI)
    return b.intrinsic(Twine("x86.avx512.") +
                           (method == Method::Dot ? "vpdpbusd." : "vpdpwssd.") +
                           Twine(getLanes(sums) * 32),
                       sums.getType(), {sums, activations, weights});

  auto addPairs = [&](Value total, Value lhs, Value rhs) {
    return callAVX(b, "pmadd.wd", b.getI32Type(), lhs, rhs) + total;
  };
  if (method == Method::Pair)
    return addPairs(sums, activations, weights);
  // vpmaddubsw would saturate, so even and odd bytes are widened in place.
  Expr x = b.reinterpret(activations, b.getI16Type());
  Expr w = b.reinterpret(weights, b.getI16Type());
  Value even = addPairs(sums, x & 0xff, (w << 8) >> 8);
  return addPairs(even, x.apply<arith::ShRUIOp>(x.like(8)), w >> 8);
}

Value X86Target::rescale(KernelBuilder &b,
                         const RescaleOperands &rescale) const {
  Expr sums = b.expr(rescale.accumulators);
  if (rescale.form == RescaleForm::FloatBits)
    return narrow(b, scaleFloatBits(b, sums, rescale) - kFloatBitsBase, Value(),
                  rescale.isUnsigned);
  if (rescale.form != RescaleForm::MirroredFloatBits)
    return ConvTarget::rescale(b, rescale);

  Expr bits = scaleFloatBits(
      b, sums.abs() + b.spread(rescale.offset, getLanes(sums)), rescale);
  Expr codes =
      (bits.like(kFloatBitsBase) - bits).where(sums < 0, bits - kFloatBitsBase);
  return narrow(b, codes, rescale.zeroPoint, rescale.isUnsigned);
}

Value X86Target::narrow(KernelBuilder &b, Value codes, Value zeroPoint,
                        bool isUnsigned) const {
  // Four registers of eight lanes or more make one of bytes.
  int64_t lanes = getLanes(codes), quarter = std::max<int64_t>(lanes / 4, 8);
  auto packHalf = [&](int64_t first) -> Value {
    Expr halves = callAVX(b, "packssdw", b.getI16Type(),
                          b.slice(codes, first % lanes, quarter),
                          b.slice(codes, (first + quarter) % lanes, quarter));
    if (!zeroPoint)
      return halves;
    return b.intrinsic("sadd.sat", Value(halves).getType(),
                       {halves, b.spread(zeroPoint, 2 * quarter)});
  };
  Value low = packHalf(0);
  Value bytes = callAVX(b, isUnsigned ? "packuswb" : "packsswb", b.getI8Type(),
                        low, packHalf(2 * quarter));
  // Packing works within each 128 bits.
  SmallVector<int32_t> order;
  for (int64_t lane = 0; lane < lanes; ++lane)
    order.push_back(lane % quarter / 4 * 16 + lane / quarter * 4 + lane % 4);
  return b.shuffle(bytes, order);
}

std::unique_ptr<ConvTarget> conv::createX86Target(kernel::TargetAttr target) {
  return std::make_unique<X86Target>(target);
}
