//===- QInt.cpp - qint ops on tensors -------------------------------------===//

#include "Families.h"

#include "qopt/Conversion/Utils/FixedPointMath.h"
#include "qopt/Conversion/Utils/Matrices.h"
#include "qopt/Conversion/Utils/Rounding.h"
#include "qopt/Dialect/QInt/IR/QInt.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Target/Core.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qopt;

using qint::Rounding;
using Exprs = TensorBuilder::Exprs;

static unsigned getWidth(Value tensor) {
  return getElementTypeOrSelf(tensor).getIntOrFloatBitWidth();
}

template <typename OpT>
static Expr finish(OpT op, Expr value) {
  return value.finish(op.getOutputZeroPoint(), op.getMin(), op.getMax(),
                      op.getType().getElementType());
}

/// The op stays whole, as the body of a loop nest.
static Lowered lowerElementwise(Operation *op, ValueRange operands,
                                TensorBuilder &b) {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  SmallVector<TensorBuilder::Access> inputs;
  for (auto [operand, original] : llvm::zip(operands, op->getOperands())) {
    auto copy = operand.getDefiningOp<linalg::GenericOp>();
    auto broadcast = original.getDefiningOp<BroadcastToOp>();
    bool isRepeated = copy && broadcast &&
                      getCount(broadcast.getInput()) != getCount(original);
    inputs.push_back(
        b.broadcastAccess(isRepeated ? copy.getInputs()[0] : operand, shape));
  }
  return b.generic(shape, inputs, [&](Exprs x) {
    Operation *scalar = op->clone();
    scalar->setOperands(SmallVector<Value>(x.begin(), x.end()));
    scalar->getResult(0).setType(getElementTypeOrSelf(op->getResult(0)));
    return b.insert(scalar)->getResult(0);
  });
}

/// Builds `conv` with the rounding and the clamp of `op`.
template <typename OpT>
static Value rescaleSums(TensorBuilder &b, OpT op, Convolution conv,
                         ArrayRef<int64_t> multipliers,
                         ArrayRef<int32_t> shifts) {
  auto narrow = llvm::to_vector_of<int32_t>(multipliers);
  Type type = op.getType().getElementType();

  // The width of its bias tells a kernel.conv how to round.
  Rounding rounding = op.getRounding();
  if (rounding == Rounding::Wide)
    conv.bias = convertIntegers(b, conv.bias, 64);
  if (rounding ==
      (getWidth(conv.bias) == 64 ? Rounding::Wide : Rounding::Double)) {
    kernel::ConvOp layer = conv.createKernel(b, type);
    layer.setMultipliers(ArrayRef(narrow));
    layer.setShifts(shifts);
    layer.setOutputZeroPoint(op.getOutputZeroPoint());
    layer.setMinAttr(b.getIntegerAttr(type, op.getMin()));
    layer.setMaxAttr(b.getIntegerAttr(type, op.getMax()));
    return layer;
  }

  Value factors = rounding == Rounding::Floating
                      ? b.table(llvm::to_vector(multipliers))
                      : b.table(narrow);
  return b.map({conv.accumulate(b), factors, b.table(llvm::to_vector(shifts))},
               [&](Exprs x) {
                 return finish(op, x[0].apply<qint::RescaleOp>(
                                       Value(x[1]), Value(x[2]), rounding));
               });
}

static LogicalResult verifyRounding(Operation *op, Rounding rounding,
                                    unsigned sumWidth) {
  if (rounding == Rounding::Single && sumWidth == 64)
    return op->emitOpError("cannot round 64-bit sums singly");
  return success();
}

static Lowered lowerConv(qint::ConvOp op, qint::ConvOp::Adaptor adaptor,
                         TensorBuilder &b) {
  if (failed(verifyRounding(op, op.getRounding(), getWidth(op.getBias()))))
    return failure();
  Convolution conv{
      adaptor.getInput(),
      subtractZeroPoints(b, adaptor.getWeights(), op.getWeightZeroPoints()),
      adaptor.getBias(),
      Shape(getShape(op)),
      {Shape(op.getStrides()), Shape(op.getDilations()),
       Shape(op.getOffsets())},
      op.getInputZeroPoint()};
  return rescaleSums(b, op, conv, op.getMultipliers(), op.getShifts());
}

static Lowered lowerMatMul(qint::MatMulOp op, qint::MatMulOp::Adaptor adaptor,
                           TensorBuilder &b) {
  unsigned width = op.getBound() <= INT32_MAX ? 32 : 64;
  if (failed(verifyRounding(op, op.getRounding(), width)))
    return failure();
  int32_t lhsZero = op.getLhsZeroPoint(), rhsZero = op.getRhsZeroPoint();
  auto [multiplier, shift] = op.getScale().getValue();
  MatrixProduct product(op, adaptor.getOperands());
  if (product.isThin() || width == 64) {
    Value sums = product.contract(b, [&](Exprs x) {
      return (x[0].toInt(32) - lhsZero).toInt(width) *
             (x[1].toInt(32) - rhsZero).toInt(width);
    });
    Value m = b.int32(multiplier), e = b.int32(shift);
    return b.map(sums, [&](Exprs x) {
      return finish(op, x[0].apply<qint::RescaleOp>(m, e, op.getRounding()));
    });
  }

  int64_t columns = product.getColumns();
  return product.convolve(b, [&](Convolution conv) {
    conv.inputZeroPoint = lhsZero;
    conv.bound = op.getBound();
    conv.bias = b.zeros(columns, b.getI32Type());
    // The right-hand zero point multiplies the sum of each left-hand row.
    if (int64_t zeros = lhsZero * product.getDepth(); rhsZero)
      conv.bias = b.map(b.reduce(conv.input, 3, Reduction::Add,
                                 [](Exprs x) { return x[0].toInt(32); }),
                        [&](Exprs x) { return (x[0] - zeros) * -rhsZero; });
    return rescaleSums(b, op, conv, SmallVector<int64_t>(columns, multiplier),
                       SmallVector<int32_t>(columns, shift));
  });
}

//===----------------------------------------------------------------------===//
// Sums and pools
//===----------------------------------------------------------------------===//

/// Returns the width that holds the sum of `count` differences of `codes`.
static unsigned getSumWidth(Value codes, int64_t count) {
  return count < int64_t(1) << (30 - getWidth(codes)) ? 32 : 64;
}

/// Sums `codes - origin` along `axes`. Over the pixels of an image that is a
/// convolution, which the planner can join to the layers before it.
static Value sumCodes(TensorBuilder &b, Value codes, ArrayRef<int64_t> axes,
                      int32_t origin) {
  ArrayRef<int64_t> shape = getShape(codes);
  int64_t count = 1;
  for (int64_t axis : axes)
    count *= shape[axis];
  unsigned width = getSumWidth(codes, count);
  if (shape.size() != 4 || axes != ArrayRef<int64_t>{1, 2} || width != 32 ||
      getWidth(codes) != 8)
    return b.reduce(codes, axes, Reduction::Add,
                    [&](Exprs x) { return x[0].toInt(width) - origin; });
  auto ones =
      RankedTensorType::get({shape[3], shape[1], shape[2], 1}, b.getI8Type());
  Convolution conv{codes,
                   b.scalar(ones, 1),
                   b.zeros(shape[3], b.getI32Type()),
                   {shape[0], 1, 1, shape[3]}};
  conv.inputZeroPoint = origin;
  return conv.accumulate(b);
}

static Lowered lowerSum(qint::SumOp op, qint::SumOp::Adaptor adaptor,
                        TensorBuilder &b) {
  return b.map(
      sumCodes(b, adaptor.getInput(), op.getAxes(), op.getInputZeroPoint()),
      [&](Exprs x) { return finish(op, x[0].rescale(op.getScale())); });
}

template <typename OpT>
static Sliding getSliding(OpT op) {
  return {Shape(op.getStrides()), {1, 1}, Shape(op.getOffsets())};
}

static Lowered lowerMaxPool(qint::MaxPoolOp op,
                            qint::MaxPoolOp::Adaptor adaptor,
                            TensorBuilder &b) {
  unsigned width = getWidth(op);
  Value maxima = maxPool(b, adaptor.getInput(), op.getWindow(), getSliding(op),
                         getShape(op), llvm::minIntN(width));
  if (op.getMin() == llvm::minIntN(width) &&
      op.getMax() == llvm::maxIntN(width))
    return maxima;
  return b.map(maxima,
               [&](Exprs x) { return x[0].clamp(op.getMin(), op.getMax()); });
}

/// Returns `sum / count` for a sum of at most 24 bits, by a multiplication if
/// the count is known.
static Expr divideSmall(Expr sum, Expr count) {
  std::optional<int64_t> divisor = getConstantIntValue(Value(count));
  if (!divisor || *divisor <= 0)
    return sum / count.to(sum.getElementType());
  unsigned shift = 24 + llvm::Log2_64_Ceil(*divisor);
  int64_t reciprocal = llvm::divideCeil(int64_t{1} << shift, *divisor);
  Expr quotient = (sum.abs().toInt(64) * reciprocal >> shift).toInt(32);
  return quotient.where(sum >= 0, -quotient);
}

/// Returns `sum / count`, rounded with ties away from zero, if that is below
/// `2^bits` and the count below `2^(20 - bits)`. The inverse is a little large:
/// by more than it and the product err, so that a tie is passed, and by less
/// than any other quotient lies from one.
static Expr multiplyByInverse(Expr sum, Expr count) {
  Expr real = sum.toFloat();
  Expr mean = real * (real.like(1 + 0x1p-22) / count.toFloat());
  return roundToBits(mean) - llvm::bit_cast<int32_t>(0x1.8p23f);
}

static Lowered lowerAveragePool(qint::AveragePoolOp op,
                                qint::AveragePoolOp::Adaptor adaptor,
                                TensorBuilder &b) {
  Value input = adaptor.getInput();
  ArrayRef<int64_t> window = op.getWindow();
  int64_t cells = window[0] * window[1];
  int32_t origin = op.getOrigin();
  Sliding sliding = getSliding(op);
  bool isGlobal = window == getShape(input).slice(1, 2) &&
                  sliding.offsets == Shape{0, 0} &&
                  getShape(op)[1] * getShape(op)[2] == 1;
  // Few targets divide vectors of integers. Below 2^24 a float quotient has the
  // same whole part.
  bool fitsFloat = cells < 1 << (23 - getWidth(input));
  bool avoidsFloats =
      Core::get(kernel::TargetAttr::lookup(op)).isMicrocontroller;
  unsigned width = getSumWidth(input, cells);
  auto divide = [&](Expr sum, Expr given) -> Expr {
    if (!avoidsFloats && cells < 1 << (20 - getWidth(input)))
      return multiplyByInverse(sum, given);
    Expr count = given.toInt(width), half = count >> 1;
    Expr biased = sum + half.where(sum >= 0, -half);
    return !fitsFloat     ? biased / count
           : avoidsFloats ? divideSmall(biased, given)
                          : biased.toFloat() / count.toFloat();
  };
  auto finish = [&](Expr sum, Expr count) -> Value {
    return divide(sum.toInt(width), count)
        .toInt(32)
        .finish(origin, op.getMin(), op.getMax(),
                op.getType().getElementType());
  };
  if (isGlobal)
    return b.map(sumCodes(b, input, {1, 2}, origin),
                 [&](Exprs x) { return finish(x[0], b.int32(cells)); });
  // A byte less the origin is at most 255 either way.
  unsigned termWidth =
      getWidth(input) == 8 && cells <= INT16_MAX / 255 ? 16 : width;
  return sumPool(
      b, input, window, sliding, getShape(op), origin,
      [&](Exprs x) { return x[0].toInt(termWidth) - origin; }, finish);
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

static Value buildSoftmax8(TensorBuilder &b, qint::SoftmaxOp op, Value input,
                           Value maxima) {
  Value exps = exponentiateDifferences(b, input, maxima, op.getScale());
  unsigned sumWidth = getShape(input).back() < 4096 ? 32 : 64;
  Value sums = b.reduce(exps, getRank(input) - 1, Reduction::Add, [&](Exprs x) {
    return (((x[0] >> 11) + 1) >> 1).toInt(sumWidth);
  });
  unsigned width = getWidth(op);
  auto [multipliers, shifts] = mapToScales(b, sums, [&](Expr sum) {
    DynamicScale inverse = fixedReciprocal(sum);
    return DynamicScale{inverse.multiplier, inverse.shift + (int(width) - 12)};
  });
  return b.map({exps, multipliers, shifts}, [&](Exprs x) {
    int32_t least = llvm::minIntN(width);
    return DynamicScale{x[1], x[2].min(0)}.apply(x[0]).finish(
        least, least, llvm::maxIntN(width), op.getType().getElementType());
  });
}

static Value buildSoftmax16(TensorBuilder &b, qint::SoftmaxOp op, Value input,
                            Value maxima) {
  auto sample = [&](auto function, int low, int high) {
    return b.table(
        op.getFloatTables()
            ? sampleForInterpolation<float>(function, low, high, 32768)
            : sampleForInterpolation<double>(function, low, high, 32768));
  };
  Value expPoints = sample([](auto x) { return std::exp(x); }, -10, 0);
  Value inversePoints = sample([](auto x) { return 1 / (1 + x); }, 0, 1);
  Value exps = b.map({input, maxima}, [&](Exprs x) {
    Expr logit = (x[0].toInt(32) - x[1].toInt(32)).rescale(op.getScale());
    return interpolate(b, expPoints, logit.clamp(-65535, 0) + 32767);
  });
  Value sums = b.reduce(exps, getRank(input) - 1, Reduction::Add,
                        [](Exprs x) { return x[0].toInt(64); });
  auto [inverses, shifts] = mapToScales(b, sums, [&](Expr sum) {
    Expr zeros = sum.apply<math::CountLeadingZerosOp>();
    Expr normal = ((sum << (zeros - 1)) >> 32).toInt(32);
    Expr code = (((normal >> 13) + 1) >> 1) - 98304;
    return DynamicScale{interpolate(b, inversePoints, code.saturate(16)),
                        (-zeros + 63).toInt(32).min(31)};
  });
  return b.map({exps, inverses, shifts}, [](Exprs x) {
    Expr product = x[0].toInt(32) * x[1].toInt(32);
    return (((product >> (x[2] - 1)) + 1) >> 1).clamp(0, 32767).toInt(16);
  });
}

static Lowered lowerSoftmax(qint::SoftmaxOp op,
                            qint::SoftmaxOp::Adaptor adaptor,
                            TensorBuilder &b) {
  Value input = adaptor.getInput();
  Value maxima = b.reduce(input, getRank(input) - 1, Reduction::Max);
  return getWidth(input) == 8 ? buildSoftmax8(b, op, input, maxima)
                              : buildSoftmax16(b, op, input, maxima);
}

void qopt::addQIntLowerings(Lowerings &lowerings) {
  lowerings.addFor<qint::RescaleOp, qint::RequantizeOp, qint::AddOp,
                   qint::SubOp, qint::MulOp, qint::LookupOp, qint::QuantizeOp,
                   qint::DequantizeOp>(lowerElementwise);
  lowerings.add(lowerConv);
  lowerings.add(lowerMatMul);
  lowerings.add(lowerSum);
  lowerings.add(lowerMaxPool);
  lowerings.add(lowerAveragePool);
  lowerings.add(lowerSoftmax);
}
