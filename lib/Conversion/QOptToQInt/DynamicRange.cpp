//===- DynamicRange.cpp - Float layers that multiply in 8 bits ------------===//
//
// TFLite's dynamic-range kernels round a float input to 8 bits at run time, for
// the range that it has, and scale the integer sums back to floats.
//
//===----------------------------------------------------------------------===//

#include "Codes.h"

#include "qopt/Conversion/Utils/Layers.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

namespace {
/// The qparam of each part of an input, with the inverse of its scale.
struct Ranges {
  Value scales, inverses, zeroPoints;
};
} // namespace

static Ranges measureSymmetric(TensorBuilder &b, Value input,
                               ArrayRef<int64_t> axes) {
  Value reach =
      b.reduce(input, axes, Reduction::Max, [](Exprs x) { return x[0].abs(); });
  return {
      b.map(reach, [](Exprs x) { return x[0] / 127; }),
      b.map(reach,
            [](Exprs x) { return (x[0].like(127) / x[0]).where(x[0] > 0, 0); }),
      b.zeros(getShape(reach), b.getI32Type())};
}

static Ranges measureAsymmetric(TensorBuilder &b, Value input,
                                ArrayRef<int64_t> axes) {
  Value ends[] = {b.reduce(input, axes, Reduction::Min),
                  b.reduce(input, axes, Reduction::Max)};
  auto getScale = [&](Exprs x) {
    Expr high = x[1].max(0);
    Expr scale = (high - x[0].min(0)).to(b.getF64Type()) / 255;
    return scale.where(scale > FLT_MIN, 1);
  };
  Value scales = b.map(ends, [&](Exprs x) { return getScale(x).toFloat(); });
  return {scales, b.map(scales, [](Exprs x) { return x[0].like(1) / x[0]; }),
          b.map(ends, [&](Exprs x) {
            Expr low = x[0].min(0).to(b.getF64Type());
            Expr point = -(low / getScale(x)) - 128;
            return point.where(point.eq(point), 0)
                .clamp(-128, 127)
                .apply<math::RoundOp>()
                .toInt(32);
          })};
}

static Value roundInput(TensorBuilder &b, Value input, const Ranges &ranges) {
  return b.map({input, ranges.inverses, ranges.zeroPoints}, [](Exprs x) {
    Expr steps = x[0] * x[1];
    steps = steps.where(steps.eq(steps), 0).clamp(-256, 256);
    Expr half = steps.like(0.5).apply<math::CopySignOp>(Value(steps));
    return ((steps + half).toInt(32) + x[2]).saturate(8);
  });
}

/// Builds `conv`, one form of `op`, whose weights have the given `scales`.
static Value convolve(TensorBuilder &b, Operation *op, Convolution conv,
                      ArrayRef<float> scales) {
  bool isProduct = isa<FullyConnectedOp, BatchMatMulOp>(op);
  bool isPlainConv =
      isa<Conv2DOp>(op) && getShape(conv.weights)[3] == getShape(conv.input)[3];
  bool isAsymmetric = isProduct ? op->hasAttr("asymmetric_inputs")
                                : !(isPlainConv && llvm::all_equal(scales));
  Ranges ranges = (isAsymmetric ? measureAsymmetric : measureSymmetric)(
      b, conv.input, isProduct ? Shape{3} : Shape{1, 2, 3});

  // The zero point is not known yet, so the border is made of it and its share
  // of the sums is taken out afterwards.
  ArrayRef<int64_t> window = getShape(conv.weights).slice(1, 2);
  if (!isAsymmetric)
    conv.input = roundInput(b, conv.input, ranges);
  else if (getCount(ranges.zeroPoints) == 1)
    conv.input =
        conv.sliding.pad(b, roundInput(b, conv.input, ranges), window,
                         conv.shape, b.extractOnly(ranges.zeroPoints).toInt(8));
  else
    conv.input = roundInput(
        b, conv.sliding.pad(b, conv.input, window, conv.shape, 0), ranges);
  if (isAsymmetric)
    conv.sliding.offsets = {0, 0};

  int64_t channels = conv.shape[3], taps = getCount(conv.weights) / channels;
  SmallVector<int32_t> totals(channels, 0);
  SmallVector<float> factors;
  auto code = getConstant(conv.weights).value_begin<int8_t>();
  for (auto [channel, total] : llvm::enumerate(totals)) {
    factors.push_back(scales[channel % scales.size()]);
    for (int64_t tap = 0; tap < taps; ++tap, ++code)
      total += *code;
  }
  Value bias = std::exchange(conv.bias, b.zeros(channels, b.getI32Type()));
  return b.map({conv.accumulate(b), ranges.zeroPoints, b.table(totals),
                b.table(factors), ranges.scales, bias},
               [&](Exprs x) {
                 // The order of the products is that of the reference kernel.
                 Expr sum = (x[0] - x[1] * x[2]).toFloat();
                 sum = isa<Conv2DOp>(op) && isAsymmetric ? sum * x[3] * x[4]
                                                         : sum * (x[3] * x[4]);
                 return activate(sum + x[5], getFusedKindOf(op));
               });
}

static Lowered lowerDynamicRange(Operation *op, ValueRange operands,
                                 TensorBuilder &b) {
  WeightLayout layout = getLayerLayout(op);
  Value weights = op->getOperand(layout.weights);
  auto product = dyn_cast<BatchMatMulOp>(op);
  if (!op->hasAttr(kDynamicRangeAttr) || !isQuantized(weights) ||
      isQuantized(op->getOperand(layout.input)) || !getConstant(weights) ||
      getQuantizedAxis(weights).value_or(layout.channelAxis) !=
          layout.channelAxis ||
      (product && !hasWeights(product)))
    return failure();

  int64_t channels = getShape(op->getResult(0)).back();
  SmallVector<float> scales;
  for (int64_t channel : llvm::seq(channels)) {
    Codes codes(weights, channel);
    if (codes.getWidth() != 8 || codes.zeroPoint ||
        getCount(weights) / channels > INT32_MAX / (255 * 128))
      return failure();
    scales.push_back(codes.scale);
  }
  bool hasBias = layout.bias >= 0 && size_t(layout.bias) < operands.size();
  return lowerToConvolution(
      b, op, operands[layout.input], operands[layout.weights],
      hasBias ? operands[layout.bias] : b.zeros(channels, b.getF32Type()),
      [&](const Convolution &conv) { return convolve(b, op, conv, scales); });
}

void qopt::addDynamicRangeLowerings(Lowerings &lowerings) {
  lowerings.addFor<Conv2DOp, DepthwiseConv2DOp, TransposeConvOp,
                   FullyConnectedOp, BatchMatMulOp>(lowerDynamicRange);
}
