//===- X86.cpp - AVX2, AVX-VNNI and AVX-512 -------------------------------===//

#include "Target/ConvTarget.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

namespace {
class X86Target : public ConvTarget {
public:
  using ConvTarget::ConvTarget;

  Value multiplyAdd(KernelBuilder &b, Method method, Value sums,
                    Value activations, Value weights) const override;
  Value pickBytes(KernelBuilder &b, Value bytes, Value indices) const override;
  Value rescale(KernelBuilder &b,
                const RescaleOperands &rescale) const override;
  Value addCodes(KernelBuilder &b, Value lhs, Value rhs,
                 const AffineAdd &affine, LoadNumber load) const override;
  Value narrow(KernelBuilder &b, Value codes, Value zeroPoint,
               bool isUnsigned) const override;
};
} // namespace

/// Calls an instruction that AVX2 and AVX-512 both have.
static Expr callAVX(KernelBuilder &b, StringRef name, Type element, Value lhs,
                    Value rhs) {
  auto type = cast<VectorType>(lhs.getType());
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  auto result = VectorType::get(bits / 8 / getElementBytes(element), element);
  if (bits == 512)
    return b.intrinsic("x86.avx512." +
                           llvm::StringSwitch<StringRef>(name)
                               .Case("pmadd.wd", "pmaddw.d")
                               .Case("pmadd.ub.sw", "pmaddubs.w")
                               .Default(name) +
                           ".512",
                       result, {lhs, rhs});
  return b.intrinsic("x86.avx2." + name, result, {lhs, rhs});
}

Value X86Target::multiplyAdd(KernelBuilder &b, Method method, Value sums,
                             Value activations, Value weights) const {
  // Each 16-bit lane adds two products, and its weights keep it from
  // saturating.
  if (method == Method::Partial)
    return callAVX(b, "pmadd.ub.sw", b.getI16Type(), activations, weights);
  if (method != Method::Dot && method != Method::Pair)
    return ConvTarget::multiplyAdd(b, method, sums, activations, weights);
  if (method == Method::Pair)
    weights = b.expr(weights).toInt(16);
  if (!core.emulatesDot)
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

Value X86Target::pickBytes(KernelBuilder &b, Value bytes, Value indices) const {
  return callAVX(b, "pshuf.b", b.getI8Type(), bytes, indices);
}

/// Returns the reference's rescale, with products from even and odd lanes.
static Value roundTwice(KernelBuilder &b, Value sums, Value multipliers,
                        Value shifts, bool isTwoSided) {
  Expr x = b.reinterpret(sums, b.getI64Type()),
       m = b.reinterpret(multipliers, b.getI64Type());
  Expr even = ((x << 32) >> 32) * ((m << 32) >> 32) + (1 << 30);
  Expr odd = (x >> 32) * (m >> 32) + (1 << 30);
  SmallVector<int32_t> blend;
  for (int32_t lane = 0, lanes = getLanes(sums); lane < lanes; ++lane)
    blend.push_back(lane + lane % 2 * lanes);
  Expr high = b.expr(b.shufflePair(
      b.reinterpret(even.apply<arith::ShRUIOp>(even.like(31)), b.getI32Type()),
      b.reinterpret(odd << 1, b.getI32Type()), blend));
  return ConvTarget::shiftRounding(high, b.expr(shifts), isTwoSided);
}

Value X86Target::rescale(KernelBuilder &b,
                         const RescaleOperands &rescale) const {
  if (rescale.form == RescaleForm::General)
    return ConvTarget::rescale(b, rescale);
  int64_t lanes = getLanes(rescale.accumulators);

  auto rescaleRegister = [&](ArrayRef<Value> operands) -> Value {
    Expr sums = b.expr(operands[0]);
    if (rescale.form == RescaleForm::RoundTwice)
      return roundTwice(b, sums, operands[1], operands[2], rescale.isTwoSided);
    if (rescale.form == RescaleForm::FloatBits)
      return scaleFloatBits(b, sums, operands[1], operands[2]) - kFloatBitsBase;
    Expr bits =
        scaleFloatBits(b, sums.abs() + operands[3], operands[1], operands[2]);
    return (bits.like(kFloatBitsBase) - bits)
        .where(sums < 0, bits - kFloatBitsBase);
  };
  SmallVector<Value> operands = {rescale.accumulators, rescale.multiplier,
                                 rescale.second};
  if (rescale.offset)
    operands.push_back(rescale.offset);
  Value codes = b.mapRegisters(std::max<int64_t>(lanes / 4, 8), operands,
                               rescaleRegister);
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

Value X86Target::addCodes(KernelBuilder &b, Value lhs, Value rhs,
                          const AffineAdd &affine, LoadNumber load) const {
  int64_t lanes = getLanes(lhs), quarter = lanes / 4;
  if (lanes < 32 || !llvm::isInt<16>(affine.lhsMultiplier >> 8) ||
      !llvm::isInt<16>(affine.rhsMultiplier >> 8))
    return ConvTarget::addCodes(b, lhs, rhs, affine, load);

  // Each multiplier is two 16-bit digits, and each lane holds both codes: times
  // 256 for the high digits, and unsigned for the low ones. Unpacking works
  // within each 128 bits, which packing then undoes.
  auto getDigits = [&](int32_t left, int32_t right) {
    return b.reinterpret(
        b.spread(load(b.getI32Type(), int64_t{right} << 16 | (left & 0xffff)),
                 quarter),
        b.getI16Type());
  };
  int32_t lhsLow = affine.lhsMultiplier & 0xff,
          rhsLow = affine.rhsMultiplier & 0xff;
  Value high = getDigits(affine.lhsMultiplier >> 8, affine.rhsMultiplier >> 8);
  Value low = getDigits(lhsLow, rhsLow);
  Value offset = b.spread(
      load(b.getI32Type(), affine.offset - 128 * (lhsLow + rhsLow)), quarter);
  auto unpack = [&](Value even, Value odd, int32_t half) {
    SmallVector<int32_t> order;
    for (int32_t lane = 0; lane < lanes; ++lane)
      order.push_back(lane / 16 * 16 + half * 8 + lane % 16 / 2 +
                      lane % 2 * lanes);
    return b.shufflePair(even, odd, order);
  };
  Value zeros = b.constant(lhs.getType(), 0);
  SmallVector<Value> halves;
  for (int32_t outer : {0, 1}) {
    Value pairs = unpack(lhs, rhs, outer), unsignedPairs = b.expr(pairs) ^ -128;
    SmallVector<Value> sums;
    for (int32_t inner : {0, 1}) {
      Value sum = multiplyAdd(
          b, Method::Pair, offset,
          b.reinterpret(unpack(zeros, pairs, inner), b.getI16Type()), high);
      sum = multiplyAdd(
          b, Method::Pair, sum,
          b.reinterpret(unpack(unsignedPairs, zeros, inner), b.getI16Type()),
          low);
      sums.push_back(b.expr(sum) >> affine.shift);
    }
    halves.push_back(callAVX(b, "packssdw", b.getI16Type(), sums[0], sums[1]));
  }
  return callAVX(b, "packsswb", b.getI8Type(), halves[0], halves[1]);
}

std::unique_ptr<ConvTarget> conv::createX86Target(const Core &core) {
  return std::make_unique<X86Target>(core);
}
