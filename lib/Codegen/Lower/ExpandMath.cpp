//===- ExpandMath.cpp - Math without a C library --------------------------===//

// Upstream's polynomials serve exp, log, tanh and the like. This file has what
// they lack or get wrong for part of the range. The hard cases work in f64,
// where plain series are accurate to the last bit of an f32.

#include "ExpandMath.h"
#include "PassDetail.h"

#include "qopt/Codegen/Target.h"
#include "qopt/Dialect/QInt/Utils/Expr.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/TargetParser/Triple.h"

#include <numbers>

namespace mlir::qopt {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "qopt/Codegen/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

static Expr toDouble(Expr x) { return x.to(x.getBuilder().getF64Type()); }
static Expr getBits(Expr x) {
  return x.bitcast(x.getBuilder().getIntegerType(x.getWidth()));
}
static Expr fromBits(Expr bits) {
  return bits.bitcast(bits.getBuilder().getF64Type());
}
static Expr withSignOf(Expr x, Value sign) {
  return x.apply<math::CopySignOp>(sign);
}

/// Returns the sum of `coefficient(i) * x^i` for `i` below `terms`.
static Expr sumSeries(Expr x, int terms,
                      function_ref<double(int)> coefficient) {
  Expr sum = x.like(coefficient(terms - 1));
  for (int i = terms - 2; i >= 0; --i)
    sum = sum * x + coefficient(i);
  return sum;
}

static double getInverseFactorial(int n) {
  return n <= 1 ? 1 : getInverseFactorial(n - 1) / n;
}

/// Returns the least value of the type of `x` that has no fraction bits.
static double getWholeLimit(Expr x) {
  return x.getWidth() == 32 ? 0x1p23 : 0x1p52;
}

static Expr roundEven(Expr x) {
  Expr magnitude = x.abs();
  double limit = getWholeLimit(x);
  return withSignOf(magnitude + limit - limit, x).where(magnitude < limit, x);
}

static Expr floor(Expr x) {
  Expr nearest = roundEven(x);
  return (nearest - 1.0).where(nearest > x, nearest);
}

static Expr ceil(Expr x) { return -floor(-x); }
static Expr trunc(Expr x) { return withSignOf(floor(x.abs()), x); }

static Expr round(Expr x) {
  double belowHalf = 0.5 - 0.25 / getWholeLimit(x);
  return trunc(x + withSignOf(x.like(belowHalf), x));
}

static Expr sqrt(Expr x) {
  Expr wide = toDouble(x);
  // Halving the exponent is right to 4 bits, and each step doubles that.
  Expr root = fromBits((getBits(wide) >> 1) + (int64_t(1023) << 51));
  for (int step = 0; step < 4; ++step)
    root = (root + wide / root) * 0.5;
  Expr special = x.like(kNaN).where(x < 0.0, x);
  return root.to(x.getElementType())
      .where((x > 0.0) & (x < kInfinity), special);
}

/// Returns sin(x + quarters * pi / 2).
static Expr sinShifted(Expr x, int quarters) {
  // The first two parts of pi / 2 are short, so that their multiples are exact
  // while |x| < 2^29.
  Expr turns = roundEven(toDouble(x) * (2 / std::numbers::pi));
  Expr rest = toDouble(x) - turns * 0x1.921fb4p0 - turns * 0x1.4442dp-24 -
              turns * 0x1.8469898cc517p-48;
  rest = rest.clamp(-1.0, 1.0);
  Expr square = -(rest * rest);
  Expr sin = rest * sumSeries(square, 6, [](int i) {
               return getInverseFactorial(2 * i + 1);
             });
  Expr cos =
      sumSeries(square, 7, [](int i) { return getInverseFactorial(2 * i); });
  Expr quadrant = getBits(turns + 0x1.8p52) + quarters;
  Expr value = cos.where((quadrant & 1).ne(0), sin);
  return (-value).where((quadrant & 2).ne(0), value).to(x.getElementType());
}

static Expr sin(Expr x) { return sinShifted(x, 0); }
static Expr cos(Expr x) { return sinShifted(x, 1); }

/// Returns log2 of a positive, finite and normal f64.
static Expr log2(Expr x) {
  Expr exponent = (getBits(x * std::numbers::sqrt2) >> 52) - 1023;
  Expr mantissa = fromBits(getBits(x) - (exponent << 52));
  Expr ratio = (mantissa - 1.0) / (mantissa + 1.0);
  return toDouble(exponent.toInt(32)) +
         ratio * sumSeries(ratio * ratio, 8, [](int i) {
           return 2 * std::numbers::log2e / (2 * i + 1);
         });
}

/// Returns 2^x for an f64 whose result will be narrowed to f32.
static Expr exp2(Expr x) {
  x = x.clamp(-200.0, 200.0);
  Expr shifted = x + 0x1.8p52;
  Expr fraction = (x - (shifted - 0x1.8p52)) * std::numbers::ln2;
  return sumSeries(fraction, 10, getInverseFactorial) *
         fromBits((getBits(shifted) + 1023) << 52);
}

static Expr pow(Expr x, Expr y) {
  Expr base = x.abs();
  Expr log = log2(toDouble(base)).where(base < kInfinity, toDouble(base));
  log = log.where(base.ne(0.0), -kInfinity);
  Expr result = exp2(log * toDouble(y)).toFloat();
  result = result.where(base.ne(1.0) | y.ne(y), 1.0);

  Expr isWhole = roundEven(y).eq(y);
  Expr isOdd = isWhole & roundEven(y * 0.5).ne(y * 0.5);
  result = withSignOf(result, x).where(isOdd, result);
  result = x.like(kNaN).where(
      (x < 0.0) & (base < kInfinity) & roundEven(y).ne(y), result);
  return result.where(y.ne(0.0) & x.ne(1.0), 1.0);
}

/// C's `fmodf`, which is exact: each step takes 28 bits off the quotient, so
/// that its product with the divisor fits an f64.
static Expr remainder(Expr x, Expr y) {
  Expr rest = toDouble(x.abs()), divisor = toDouble(y.abs());
  for (int bits = 252; bits >= 0; bits -= 28) {
    Expr step = divisor * std::ldexp(1.0, bits);
    rest = rest - roundEven(rest / step) * step;
    rest = (rest + step).where(rest < 0.0, rest);
  }
  return x.where(x.abs() < y.abs(), withSignOf(rest.toFloat(), x));
}

static Expr erfc(Expr x) {
  // A least-squares fit of erfc(z) * exp(z^2) / t in t - 1/2, right to 3e-8.
  static constexpr double kFit[] = {
      0.510791356, 0.687160946,  0.558943331, 0.145742133,   -0.172033577,
      -0.10293167, 0.0975023086, 0.046199048, -0.0681938237, 0.0129266481};
  Expr z = x.abs().min(10.0);
  Expr t = z.like(2.0) / (z + 2.0);
  Expr scaled =
      t * sumSeries(t - 0.5, std::size(kFit), [](int i) { return kFit[i]; });
  // The square of the high half of z is exact; a series covers the rest.
  Expr high = (getBits(z) & -4096).bitcast(x.getElementType());
  Expr rest = sumSeries((high - z) * (high + z), 5, getInverseFactorial);
  Expr tail = scaled * rest * (-(high * high)).apply<math::ExpOp>();
  return (z.like(2.0) - tail).where(x < 0.0, tail);
}

static Expr atan2(Expr y, Expr x) {
  Expr rise = toDouble(y.abs()), run = toDouble(x.abs());
  // Two zeros or two infinities have no quotient, but they do have an angle.
  Expr slope =
      (run / rise).where(rise > run, rise / run).where(rise.ne(run), 1.0);
  slope = slope.where(rise.ne(0.0) | run.ne(0.0), 0.0);
  Expr isSteep = slope > std::numbers::sqrt2 - 1;
  slope = ((slope - 1.0) / (slope + 1.0)).where(isSteep, slope);
  Expr angle = slope * sumSeries(-(slope * slope), 10,
                                 [](int i) { return 1.0 / (2 * i + 1); });
  angle = (angle + std::numbers::pi / 4).where(isSteep, angle);
  angle = (-angle + std::numbers::pi / 2).where(rise > run, angle);
  angle = (-angle + std::numbers::pi).where(getBits(x) < 0, angle);
  return withSignOf(angle.toFloat(), y);
}

/// Adds a pattern that rewrites `OpT` on floats of at least `minWidth` bits.
template <typename OpT, typename... Operands>
static void addExpansion(RewritePatternSet &patterns,
                         Expr (*expand)(Operands...), unsigned minWidth = 0) {
  struct Pattern : OpRewritePattern<OpT> {
    Pattern(MLIRContext *context, Expr (*expand)(Operands...),
            unsigned minWidth)
        : OpRewritePattern<OpT>(context), expand(expand), minWidth(minWidth) {}

    LogicalResult matchAndRewrite(OpT op, PatternRewriter &b) const override {
      Expr first(b, op.getLoc(), op->getOperand(0));
      if (first.getWidth() < minWidth)
        return failure();
      if constexpr (sizeof...(Operands) == 1)
        b.replaceOp(op, Value(expand(first)));
      else
        b.replaceOp(op, Value(expand(first, first.like(op->getOperand(1)))));
      return success();
    }

    Expr (*expand)(Operands...);
    unsigned minWidth;
  };
  patterns.add<Pattern>(patterns.getContext(), expand, minWidth);
}

/// QEMU 7.2, which `qopt run` supports, aborts on RISC-V's vector conversions
/// that round toward zero. This converts a whole number instead.
static void avoidTruncatingConversion(Operation *op) {
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  if (!type)
    return;
  IRRewriter b(op);
  Expr x(b, op->getLoc(), op->getOperand(0));
  Expr whole = withSignOf(x.abs().apply<math::FloorOp>(), x);
  if (type.getElementType().isInteger()) {
    unsigned bits = type.getElementTypeBitWidth() + isa<arith::FPToUIOp>(op);
    Type wide = type.clone(b.getIntegerType(bits <= 32 ? 32 : 64));
    auto call = LLVM::CallIntrinsicOp::create(
        b, op->getLoc(), wide,
        b.getStringAttr(bits <= 32 ? "llvm.lrint" : "llvm.llrint"),
        Value(whole));
    whole = x.like(call.getResult(0)).to(type.getElementType());
  }
  b.replaceOp(op, Value(whole));
}

void qopt::populateMathExpansionPatterns(RewritePatternSet &patterns,
                                         kernel::TargetAttr target) {
  FloatUnit support = Core::get(target).floats;
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  populateMathAlgebraicSimplificationPatterns(patterns);
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return llvm::is_contained({"math.erf", "math.exp", "math.expm1", "math.log",
                               "math.log1p", "math.log2", "math.tanh"},
                              name);
  });
  addExpansion<math::Atan2Op>(patterns, atan2);
  addExpansion<math::ErfcOp>(patterns, erfc);
  addExpansion<math::SinOp>(patterns, sin);
  addExpansion<math::CosOp>(patterns, cos);
  addExpansion<math::PowFOp>(patterns, pow);
  addExpansion<arith::RemFOp>(patterns, remainder);
  addExpansion<math::RoundEvenOp>(patterns, roundEven, support.rounding + 1);
  addExpansion<math::RoundOp>(patterns, round, support.rounding + 1);
  addExpansion<math::FloorOp>(patterns, floor, support.rounding + 1);
  addExpansion<math::CeilOp>(patterns, ceil, support.rounding + 1);
  addExpansion<math::TruncOp>(patterns, trunc, support.rounding + 1);
  addExpansion<math::SqrtOp>(patterns, sqrt, support.basic + 1);
  math::populateExpansionPatterns(patterns, {"rsqrt"});
  if (support.basic < 64)
    arith::populateArithExpandOpsPatterns(patterns);
  if (!support.fusedMultiplyAdd)
    math::populateExpansionPatterns(patterns, {"fma"});
}

namespace {
struct ExpandMathPass : qopt::impl::ExpandMathPassBase<ExpandMathPass> {
  void runOnOperation() override {
    auto target = kernel::TargetAttr::lookup(getOperation());
    RewritePatternSet patterns(&getContext());
    populateMathExpansionPatterns(patterns, target);

    // Only these ops are visited, so the order of a kernel's others is kept.
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa<math::MathDialect>(op->getDialect()) ||
          isa<arith::RemFOp, arith::CeilDivSIOp, arith::CeilDivUIOp,
              arith::FloorDivSIOp, arith::MaximumFOp, arith::MinimumFOp,
              arith::MaxNumFOp, arith::MinNumFOp>(op))
        ops.push_back(op);
    });
    if (failed(applyOpPatternsGreedily(
            ops, std::move(patterns),
            GreedyRewriteConfig().setStrictness(
                GreedyRewriteStrictness::ExistingAndNewOps))))
      return signalPassFailure();

    if (Core::get(target).vectors.isScalable)
      getOperation().walk([](Operation *op) {
        if (isa<arith::FPToSIOp, arith::FPToUIOp, math::TruncOp>(op))
          avoidTruncatingConversion(op);
      });
  }
};
} // namespace
