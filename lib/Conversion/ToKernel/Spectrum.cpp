//===- Spectrum.cpp - The Fourier transform and complex numbers -----------===//

#include "Families.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

// A complex number is stored as an i64, whose low half is the real part.

static Expr getPart(Expr number, bool imaginary) {
  return (number >> (32 * imaginary))
      .toInt(32)
      .bitcast(number.getBuilder().getF32Type());
}

static Expr join(Expr real, Expr imaginary) {
  Type i32 = real.getBuilder().getI32Type();
  Expr low = real.bitcast(i32).toInt(64) & UINT32_MAX;
  return low | (imaginary.bitcast(i32).toInt(64) << 32);
}

static Lowered lowerPart(Operation *op, ValueRange operands, TensorBuilder &b) {
  return b.map(operands, [&](Exprs x) {
    if (!isa<ComplexAbsOp>(op))
      return getPart(x[0], isa<ImagOp>(op));
    // The squares of floats neither overflow nor vanish in f64.
    Expr real = getPart(x[0], false).to(b.getF64Type());
    Expr imaginary = getPart(x[0], true).to(b.getF64Type());
    Expr square = real * real;
    return (square + imaginary * imaginary).apply<math::SqrtOp>().toFloat();
  });
}

namespace {
struct Planes {
  Value real, imaginary;

  Planes apply(function_ref<Value(Value)> function) const {
    return {function(real), function(imaginary)};
  }
};
} // namespace

/// Returns `exp(-i * pi * k / half)` for `k < count`, with exact zeros.
static Planes getTwiddles(TensorBuilder &b, int64_t half, int64_t count) {
  auto snap = [](double value) { return std::abs(value) < 1e-12 ? 0 : value; };
  SmallVector<float> cosines, sines;
  for (int64_t k : llvm::seq(count)) {
    double angle = -std::numbers::pi * double(k) / double(half);
    cosines.push_back(snap(std::cos(angle)));
    sines.push_back(snap(std::sin(angle)));
  }
  return {b.table(cosines), b.table(sines)};
}

/// Transforms the first axis, a power of two long, by Stockham's algorithm. It
/// needs no bit reversal, and every stage runs along contiguous rows.
static Planes transform(TensorBuilder &b, Planes data) {
  Shape shape(getShape(data.real));
  auto d = b.loops(3);
  for (int64_t half = 1; half < shape[0]; half *= 2) {
    // Row k holds frequency k of each of the interleaved subsequences.
    data =
        data.apply([&](Value plane) { return b.reshape(plane, {half, -1}); });
    int64_t columns = getShape(data.real)[1] / 2;
    TensorBuilder::Indices odd = {d[1], d[2] + columns};
    TensorBuilder::Indices frequency = {d[0] * half + d[1]};
    Planes twiddles = getTwiddles(b, half, 2 * half);
    auto butterfly = [&](Value own, Value other, bool isReal) {
      return b.generic({2, half, columns},
                       {{own, {d[1], d[2]}},
                        {own, odd},
                        {other, odd},
                        {twiddles.real, frequency},
                        {twiddles.imaginary, frequency}},
                       [&](Exprs x) {
                         Expr along = x[1] * x[3], across = x[2] * x[4];
                         return x[0] +
                                (isReal ? along - across : along + across);
                       });
    };
    data = {butterfly(data.real, data.imaginary, /*isReal=*/true),
            butterfly(data.imaginary, data.real, /*isReal=*/false)};
  }
  return data.apply([&](Value plane) { return b.reshape(plane, shape); });
}

/// Returns the first half of the transform of a real `[N, X, Y]` along `N`. Its
/// even and odd samples are the two parts of a transform of half the length.
static Planes transformReal(TensorBuilder &b, Value input) {
  Shape shape(getShape(input));
  int64_t half = shape[0] / 2;
  if (half == 0)
    return {input, b.zeros(shape, b.getF32Type())};
  shape[0] = half;
  Planes packed = transform(b, {b.slice(input, {0, 0, 0}, shape, {2, 1, 1}),
                                b.slice(input, {1, 0, 0}, shape, {2, 1, 1})});
  Planes twiddles = getTwiddles(b, half, ++shape[0]);
  auto untangle = [&](bool isReal) {
    return b.generate(shape, [&](Exprs at) {
      auto read = [&](Value plane, Expr k) {
        return b.extract(plane, {k & (half - 1), at[1], at[2]}) * 0.5;
      };
      Expr k = at[0], mirror = -k + half;
      Expr p = read(packed.real, k), q = read(packed.imaginary, k);
      Expr r = read(packed.real, mirror), s = read(packed.imaginary, mirror);
      Expr cosine = b.extract(twiddles.real, k),
           sine = b.extract(twiddles.imaginary, k);
      return isReal ? (p + r) + (cosine * (q + s) - sine * (r - p))
                    : (q - s) + (cosine * (r - p) + sine * (q + s));
    });
  };
  return {untangle(/*isReal=*/true), untangle(/*isReal=*/false)};
}

static Lowered lowerRfft2D(Rfft2DOp op, Rfft2DOp::Adaptor adaptor,
                           TensorBuilder &b) {
  FailureOr<Shape> length = requireInts(op, op.getFftLength());
  if (failed(length))
    return failure();
  ArrayRef<int64_t> given = getShape(op.getInput()).take_back(2);
  int64_t height = (*length)[0], width = (*length)[1];
  Value input = b.reshape(adaptor.getInput(), {-1, given[0], given[1]});
  Shape kept = {getShape(input)[0], std::min(given[0], height),
                std::min(given[1], width)};
  input = b.transpose(b.slice(input, {0, 0, 0}, kept), {2, 1, 0});
  input = b.pad(input, {0, 0, 0}, {width - kept[2], height - kept[1], 0}, 0);

  Planes data = transform(b, transformReal(b, input).apply([&](Value plane) {
    return b.transpose(plane, {1, 0, 2});
  }));
  TensorBuilder::Indices at = {b.loop(1), b.loop(2), b.loop(0)};
  return b.generic({kept[0], height, width / 2 + 1},
                   {{data.real, at}, {data.imaginary, at}},
                   [](Exprs x) { return join(x[0], x[1]); });
}

void qopt::addSpectrumLowerings(Lowerings &lowerings) {
  lowerings.addFor<RealOp, ImagOp, ComplexAbsOp>(lowerPart);
  lowerings.add(lowerRfft2D);
}
