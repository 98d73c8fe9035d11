//===- FixedPointMath.cpp - Functions of fixed-point numbers --------------===//

#include "qopt/Conversion/Utils/FixedPointMath.h"

#include "qopt/Dialect/QInt/IR/QInt.h"
#include "qopt/Numerics/FixedPoint.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qopt;

/// Returns `real` at the width of `like`. Constants of 16 bits are rounded from
/// those of 32.
static Expr fixed(Expr like, double real, int integerBits = 0) {
  int64_t raw = std::llround(std::ldexp(real, 31 - integerBits));
  raw = roundingShiftRight(raw, 32 - like.getWidth());
  return like.like(std::min(raw, llvm::maxIntN(like.getWidth())));
}

static Expr halfSum(Expr x, Expr y) {
  unsigned width = x.getWidth();
  return (x.toInt(2 * width) + y.toInt(2 * width))
      .roundingShift(1)
      .toInt(width);
}

static Expr countLeadingZeros(Expr x) {
  return x.like(x.getBuilder().createOrFold<math::CountLeadingZerosOp>(
      Value(x).getLoc(), Value(x)));
}

/// Returns `exp(x)` for `x` in [-1/4, 0), by a Taylor series around -1/8.
static Expr expNearZero(Expr x) {
  Expr t = x + fixed(x, 0.125), t2 = t.highProduct(t);
  Expr t3 = t2.highProduct(t), t4 = t2.highProduct(t2);
  Expr tail = (t4.roundingShift(2) + t3).highProduct(fixed(x, 1.0 / 3)) + t2;
  Expr center = fixed(x, std::exp(-0.125));
  Expr rise = center.highProduct(t + tail.roundingShift(1));
  return x.getWidth() == 16 ? (center.toInt(32) + rise.toInt(32)).saturate(16)
                            : center + rise;
}

Expr qopt::fixedExp(Expr x, int integerBits) {
  int fractionBits = x.getWidth() - 1 - integerBits;
  int64_t quarter = int64_t(1) << (fractionBits - 2);
  Expr fraction = (x & (quarter - 1)) - quarter;
  Expr result = expNearZero(fraction << integerBits);
  Expr quarters = fraction - x;
  for (int power = -2; power < std::min(integerBits, 5); ++power) {
    Expr isSet = (quarters & (int64_t(1) << (fractionBits + power))).ne(0);
    result = result.highProduct(fixed(x, std::exp(-std::ldexp(1, power))))
                 .where(isSet, result);
  }
  if (integerBits > 5)
    result = result.where(x >= fixed(x, -32, integerBits), 0);
  return result.where(x.ne(0), fixed(x, 1));
}

/// Returns `1 / half` in Q2, for `half` in [1/2, 1], by Newton's method.
static Expr invertHalf(Expr half) {
  Expr r =
      fixed(half, 48.0 / 17, 2) + half.highProduct(fixed(half, -32.0 / 17, 2));
  for (int step = 0; step < 3; ++step)
    r = r + r.highProduct(fixed(half, 1, 2) - half.highProduct(r))
                .saturatingShift(2);
  return r;
}

/// Returns `1 / (1 + x)` for `x` in [0, 1].
static Expr invertOnePlus(Expr x) {
  return invertHalf(halfSum(x, fixed(x, 1))).saturatingShift(1);
}

Expr qopt::fixedLogistic(Expr x, int integerBits) {
  Expr upper = invertOnePlus(fixedExp(x.min(-x), integerBits));
  return upper.where(x > 0, fixed(x, 1) - upper).where(x.ne(0), fixed(x, 0.5));
}

Expr qopt::fixedTanh(Expr x, int integerBits) {
  Expr exp = fixedExp(x.min(-x), integerBits + 1);
  Expr upper = (invertHalf(halfSum(exp, fixed(x, 1))) - fixed(x, 1, 2))
                   .saturatingShift(2);
  return upper.where(x > 0, -upper).where(x.ne(0), 0);
}

Expr DynamicScale::apply(Expr value) const {
  Expr result = value.like(value.getBuilder().createOrFold<qint::RescaleOp>(
      Value(value).getLoc(), Value(value), Value(multiplier),
      Value(shift.clamp(-31, 30)), qint::Rounding::Double));
  return result.where(shift >= -31, 0);
}

DynamicScale qopt::fixedReciprocal(Expr x) {
  int width = x.getWidth();
  Expr zeros = countLeadingZeros(x);
  Expr half = ((x << (zeros - 1)) >> (width - 32)).toInt(32);
  return {invertHalf(half).saturatingShift(1), zeros.toInt(32) - (width - 1)};
}

DynamicScale qopt::fixedInverseSqrt(Expr x) {
  // Moves x by pairs of bits into [2^27, 2^29).
  Expr pairs = ((countLeadingZeros(x.max(1)) - 1) >> 1) - 1;
  Expr normal = (x >> 2).where(pairs < 0, x << (pairs.max(0) * 2));
  Expr half = (normal >> 1).roundingShift(1);
  Expr r = fixed(x, 1, 3);
  for (int step = 0; step < 5; ++step) {
    Expr cube = r.highProduct(r).highProduct(r).saturatingShift(6);
    r = (r.highProduct(fixed(x, 1.5, 3)) - half.highProduct(cube))
            .saturatingShift(3);
  }
  r = r.highProduct(fixed(x, std::sqrt(0.5)));
  Expr shift = pairs - 11;
  return {(r << shift.max(0)).where(x > 1, INT32_MAX), shift.min(0)};
}

std::pair<Value, Value>
qopt::mapToScales(TensorBuilder &b, Value tensor,
                  function_ref<DynamicScale(Expr)> function) {
  return {b.map(tensor, [&](auto x) { return function(x[0]).multiplier; }),
          b.map(tensor, [&](auto x) { return function(x[0]).shift; })};
}

int32_t qopt::getExpRadius(qint::ScaleAttr scale) {
  return std::min(std::ldexp(31, 26 - scale.getShift()), 255.0);
}

Value qopt::exponentiateDifferences(TensorBuilder &b, Value codes, Value maxima,
                                    qint::ScaleAttr scale) {
  Value table = b.constant(tabulate(b.getContext(), [&](Expr code) {
    Expr distance = code.toInt(32) + 128;
    return fixedExp((-distance).rescale(scale), 5)
        .where(distance <= getExpRadius(scale), 0);
  }));
  return b.map({codes, maxima}, [&](auto x) {
    return b.extract(table, x[1].toInt(32) - x[0].toInt(32));
  });
}

Expr qopt::fixedLog(Expr x) {
  // Writes x as r * 2^power with r near 2^(-1/4), from whichever of two ways to
  // normalize it comes closer. The sum is kept in Q6.
  double root = std::pow(2, 0.25);
  Expr sqrtHalf = fixed(x, std::sqrt(0.5)), quarter = fixed(x, 0.25, 6);
  Expr zerosA = countLeadingZeros(x);
  Expr zerosB = countLeadingZeros(x.highProduct(sqrtHalf)) - 1;
  Expr r = (x << (zerosA - 1))
               .highProduct(sqrtHalf)
               .saturatingShift(1)
               .min(x.saturatingShift(zerosB));
  Expr power = (((x.like(12) - zerosA) << 25) + quarter)
                   .max(((x.like(12) - zerosB) << 25) - quarter);

  // A rational approximation of the logarithm of r.
  Expr center = fixed(x, 1 / root);
  Expr q = (r - center) * 2, square = q.highProduct(q);
  Expr numerator = q.highProduct(r) + q.highProduct(square).highProduct(
                                          fixed(x, 11.0 / 240 * root));
  Expr factor =
      fixed(x, 2 / root - root) + q + square.highProduct(fixed(x, root / 20));
  Expr denominator = halfSum(r, center).highProduct(factor) +
                     q.highProduct(fixed(x, root / 4));
  return (power.highProduct(fixed(x, std::numbers::ln2)) +
          numerator.roundingShift(6).highProduct(invertOnePlus(denominator)))
      .saturatingShift(1);
}

DenseElementsAttr qopt::tabulate(MLIRContext *context,
                                 function_ref<Expr(Expr)> function) {
  Block scratch;
  OpBuilder b(context);
  b.setInsertionPointToStart(&scratch);
  Location loc = b.getUnknownLoc();
  auto codes = llvm::to_vector_of<int8_t>(llvm::seq(-128, 128));
  Value input = arith::ConstantOp::create(
      b, loc,
      DenseElementsAttr::get(VectorType::get(256, b.getI8Type()),
                             ArrayRef(codes)));
  DenseElementsAttr table = getConstant(function({b, loc, input}));
  assert(table && "the function does not fold");
  return table.reshape(RankedTensorType::get(256, table.getElementType()));
}

template <typename Real>
SmallVector<int16_t>
qopt::sampleForInterpolation(function_ref<Real(Real)> function, Real low,
                             Real high, Real codesPerUnit) {
  auto saturate = [](Real code) -> int16_t {
    return std::isnan(code) ? 0 : std::clamp<Real>(code, INT16_MIN, INT16_MAX);
  };
  SmallVector<int16_t> points;
  Real step = (high - low) / 512;
  for (int i = 0; i < 512; ++i) {
    // Each point moves to halve the error in the middle of its segment.
    Real start = std::round(function(low + i * step) * codesPerUnit);
    Real end = function(low + (i + 1) * step) * codesPerUnit;
    Real middle =
        std::round(function(low + i * step + step / 2) * codesPerUnit);
    Real error = std::round((end + start) / 2) - middle;
    points.push_back(
        saturate(std::isfinite(error) ? start - std::round(error / 2) : start));
  }
  points.push_back(saturate(std::round(function(high) * codesPerUnit)));
  return points;
}

template SmallVector<int16_t>
qopt::sampleForInterpolation(function_ref<float(float)>, float, float, float);
template SmallVector<int16_t>
qopt::sampleForInterpolation(function_ref<double(double)>, double, double,
                             double);

Expr qopt::interpolate(TensorBuilder &b, Value points, Expr code) {
  code = code.toInt(32);
  Expr segment = (code >> 7) + 256;
  Expr start = b.extract(points, segment);
  // The reference's slope has 16 bits, and wraps beside a pole.
  Expr slope = (b.extract(points, segment + 1) - start).toInt(32);
  return start + ((slope * (code & 127) + 64) >> 7).toInt(16);
}

/// Returns `65536 * logistic(i / 24)`, as TFLite's table has it.
static SmallVector<int32_t> getLogisticPoints() {
  SmallVector<int32_t> points;
  for (int i : llvm::seq(256))
    points.push_back(std::lround(65536 / (1 + std::exp(-i / 24.0))));
  for (int i : {4,  8,  12, 14, 15, 16, 17, 19, 20,  21,  22,  25,  27,  28, 29,
                30, 31, 33, 34, 35, 37, 39, 40, 41,  43,  44,  45,  46,  49, 50,
                54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255})
    ++points[i];
  return points;
}

TabledSigmoid::TabledSigmoid(TensorBuilder &b)
    : b(b), points(b.table(getLogisticPoints())) {}

Expr TabledSigmoid::apply(Expr x, double scale, bool isTanh) const {
  int shift = 0, bits = isTanh ? 8 : 9;
  for (scale *= 3 * 4096; scale <= 16383.5 && shift <= 30; scale *= 2)
    ++shift;
  int32_t multiplier = std::clamp<double>(scale, 1, 1 << 20);
  int32_t limit = (1 << 30) / multiplier;

  Expr product = x.clamp(-limit, limit) * multiplier;
  Expr u = (product + (int64_t(1) << shift) / 2) >> shift;
  Expr segment = u.abs() >> bits, inside = segment.min(254);
  Expr start = b.extract(points, inside);
  Expr slope = b.extract(points, inside + 1) - start;
  Expr p = ((start << bits) + (u.abs() & ((1 << bits) - 1)) * slope)
               .where(segment < 255, isTanh ? 65535 << 8 : 32767 << 10);
  if (isTanh)
    return ((p - (1 << 23) + 128).where(u >= 0, -p + (1 << 23) + 127) >> 8)
        .toInt(16);
  return ((p + 512).where(u >= 0, -p + (1 << 25) + 511) >> 10).toInt(16);
}
