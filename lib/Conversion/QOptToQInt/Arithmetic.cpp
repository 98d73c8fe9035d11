//===- Arithmetic.cpp - Quantized functions of two operands ---------------===//

#include "Codes.h"

#include "qopt/Conversion/Utils/FixedPointMath.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

namespace {
/// A quantized op with two operands, as its lowering sees it.
struct Binary {
  Operation *op;
  ValueRange codes;
  Codes lhs, rhs;
  Runtime match;

  /// Applies `function` to the operands less their zero points.
  Value map(TensorBuilder &b, function_ref<Expr(Expr, Expr)> function) const {
    return b.map(codes, [&](Exprs x) {
      return function(lhs.center(x[0]), rhs.center(x[1]));
    });
  }

  /// Builds a qint op, whose operands have the shape of its result.
  template <typename OpT, typename... Scales>
  Value create(TensorBuilder &b, Scales... scales) const {
    ArrayRef<int64_t> shape = getShape(op->getResult(0));
    auto operands = llvm::map_to_vector(codes, [&](Value operand) -> Value {
      if (getShape(operand) == shape)
        return operand;
      return BroadcastToOp::create(b, lhs.getTensorType(shape), operand,
                                   createInts(b, b.getLoc(), shape));
    });
    Codes out = Codes::ofResult(op);
    return OpT::create(b, out.getTensorType(shape), operands[0], operands[1],
                       lhs.zeroPoint, rhs.zeroPoint, scales..., out.zeroPoint,
                       out.min, out.max);
  }
};
} // namespace

/// Returns the exponent of a scale that TFLite takes for a power of two.
static std::optional<int> getExponent(Codes codes) {
  float exponent = std::log2(codes.scale);
  if (codes.getWidth() != 16 || codes.zeroPoint ||
      std::abs(exponent - std::round(exponent)) >= 1e-3f)
    return std::nullopt;
  return std::round(exponent);
}

/// TFLite's legacy 16-bit kernel, which shifts one operand and adds.
static Value addByShifting(const Binary &f, TensorBuilder &b) {
  Codes out = Codes::ofResult(f.op);
  auto lhs = getExponent(f.lhs), rhs = getExponent(f.rhs),
       to = getExponent(out);
  if (!lhs || !rhs || !to || std::max(*lhs, *rhs) != *to)
    return {};
  return f.map(b, [&](Expr x, Expr y) {
    x = x.roundingShift(std::min(*to - *lhs, 31));
    y = y.roundingShift(std::min(*to - *rhs, 31));
    return out.finish(isa<AddOp>(f.op) ? x + y : x - y);
  });
}

template <typename OpT, typename QIntOpT>
static Lowered lowerAdditive(const Binary &f, TensorBuilder &b) {
  if (cast<OpT>(f.op).getPotScale() && f.match != Runtime::Micro)
    if (Value sum = addByShifting(f, b))
      return sum;
  double common = 2.0 * std::max(f.lhs.scale, f.rhs.scale);
  double fine = std::ldexp(common, -QIntOpT::getHeadroom(f.lhs.getWidth()));
  return f.create<QIntOpT>(b, getScale(b, f.lhs.scale / common),
                           getScale(b, f.rhs.scale / common),
                           getScale(b, fine / Codes::ofResult(f.op).scale));
}

static Lowered lowerMul(const Binary &f, TensorBuilder &b) {
  return f.create<qint::MulOp>(
      b, getScale(b, getRatio(f.match, f.lhs.scale, f.rhs.scale,
                              Codes::ofResult(f.op).scale)));
}

static Lowered lowerPRelu(const Binary &f, TensorBuilder &b) {
  if (f.lhs.getWidth() != 8)
    return failure();
  Codes out = Codes::ofResult(f.op);
  qint::ScaleAttr above =
      getScale(b, getRatio(f.match, f.lhs.scale, 1, out.scale));
  qint::ScaleAttr below =
      getScale(b, getRatio(f.match, f.lhs.scale, f.rhs.scale, out.scale));
  return f.map(b, [&](Expr x, Expr alpha) {
    Expr negative = (x * alpha).rescale(below);
    return out.finish(x.rescale(above).where(x >= 0, negative));
  });
}

/// Division by zero saturates, and 0 / 0 is 0.
static Lowered lowerDiv(const Binary &f, TensorBuilder &b) {
  if (f.lhs.getWidth() != 8)
    return failure();
  Codes out = Codes::ofResult(f.op);
  qint::ScaleAttr scale = getScale(b, f.lhs.scale / (f.rhs.scale * out.scale));
  return f.map(b, [&](Expr x, Expr y) {
    x = x.where(y >= 0, -x);
    DynamicScale inverse = fixedReciprocal(y.abs().max(1));
    Expr headroom =
        (x ^ (x >> 31)).apply<math::CountLeadingZerosOp>().min(31) - 1;
    DynamicScale rest{x.like(scale.getMultiplier()),
                      inverse.shift - headroom + scale.getShift()};
    Expr quotient = rest.apply((x << headroom).highProduct(inverse.multiplier));
    return out.finish(quotient.where(y.ne(0), x << 20));
  });
}

static Lowered lowerSquaredDifference(const Binary &f, TensorBuilder &b) {
  if (f.lhs.getWidth() != 8)
    return failure();
  constexpr int kHeadroom = 7;
  Codes out = Codes::ofResult(f.op);
  double common = 2.0 * std::max(f.lhs.scale, f.rhs.scale);
  double fine = std::ldexp(common, -kHeadroom);
  return f.map(b, [&](Expr x, Expr y) {
    x = (x << kHeadroom).rescale(getScale(b, f.lhs.scale / common));
    y = (y << kHeadroom).rescale(getScale(b, f.rhs.scale / common));
    Expr difference = x - y;
    return out.finish((difference * difference)
                          .rescale(getScale(b, fine * fine / out.scale)));
  });
}

/// TFLite compares the real values of 8-bit codes, rounded to 1/256.
static Lowered lowerComparison(const Binary &f, TensorBuilder &b) {
  if (f.lhs.getWidth() != 8 || std::max(f.lhs.scale, f.rhs.scale) >= 1)
    return failure();
  return f.map(b, [&](Expr x, Expr y) {
    Value lhs = (x << 8).rescale(getScale(b, f.lhs.scale)).toFloat();
    Value rhs = (y << 8).rescale(getScale(b, f.rhs.scale)).toFloat();
    return b.wrap(
        cast<ElementwiseOpInterface>(f.op).buildScalar(b, {lhs, rhs}));
  });
}

void qopt::addArithmeticLowerings(Lowerings &lowerings, Runtime match) {
  auto adapt = [=](Lowered (*lower)(const Binary &, TensorBuilder &)) {
    return
        [=](Operation *op, ValueRange operands, TensorBuilder &b) -> Lowered {
          if (!isIntegerOp(op))
            return failure();
          Binary f{op, operands, Codes(op->getOperand(0)),
                   Codes(op->getOperand(1)), match};
          return f.lhs.type == f.rhs.type ? lower(f, b) : failure();
        };
  };
  lowerings.addFor<AddOp>(adapt(lowerAdditive<AddOp, qint::AddOp>));
  lowerings.addFor<SubOp>(adapt(lowerAdditive<SubOp, qint::SubOp>));
  lowerings.addFor<MulOp>(adapt(lowerMul));
  lowerings.addFor<DivOp>(adapt(lowerDiv));
  lowerings.addFor<PReluOp>(adapt(lowerPRelu));
  lowerings.addFor<SquaredDifferenceOp>(adapt(lowerSquaredDifference));
  lowerings.addFor<EqualOp, NotEqualOp, LessOp, LessEqualOp, GreaterOp,
                   GreaterEqualOp>(adapt(lowerComparison));
}
