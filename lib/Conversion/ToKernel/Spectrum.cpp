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

/// Returns `cos(-pi * i / half)` or the sine, exact where it is 0 or 1.
static float getTwiddle(int64_t i, int64_t half, bool sine) {
  double value = -std::numbers::pi * double(i) / double(half);
  value = sine ? std::sin(value) : std::cos(value);
  return std::abs(value) < 1e-12 ? 0 : value;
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
    SmallVector<float> cosines, sines;
    for (int64_t i : llvm::seq(2 * half)) {
      cosines.push_back(getTwiddle(i, half, /*sine=*/false));
      sines.push_back(getTwiddle(i, half, /*sine=*/true));
    }
    TensorBuilder::Indices odd = {d[1], d[2] + columns};
    TensorBuilder::Indices frequency = {d[0] * half + d[1]};
    Value cosine = b.table(cosines), sine = b.table(sines);
    auto butterfly = [&](Value own, Value other, bool isReal) {
      return b.generic({2, half, columns},
                       {{own, {d[1], d[2]}},
                        {own, odd},
                        {other, odd},
                        {cosine, frequency},
                        {sine, frequency}},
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

  Planes data = {input, b.fill(getShape(input), b.scalar(b.getF32Type(), 0))};
  data = transform(b, data).apply([&](Value plane) {
    return b.transpose(b.sliceAxis(plane, 0, 0, width / 2 + 1), {1, 0, 2});
  });
  data = transform(b, data);
  TensorBuilder::Indices at = {b.loop(1), b.loop(2), b.loop(0)};
  return b.generic({kept[0], height, width / 2 + 1},
                   {{data.real, at}, {data.imaginary, at}},
                   [](Exprs x) { return join(x[0], x[1]); });
}

void qopt::addSpectrumLowerings(Lowerings &lowerings) {
  lowerings.addFor<RealOp, ImagOp, ComplexAbsOp>(lowerPart);
  lowerings.add(lowerRfft2D);
}
