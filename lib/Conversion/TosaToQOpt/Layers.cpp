//===- Layers.cpp - Convolutions, pools and resizes of TOSA ---------------===//

#include "ModelBuilder.h"

#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

/// Returns the padding that gives `image` the cells of `pad`, which has a pair
/// for each axis of the window.
static std::optional<Padding> classifyPadding(ArrayRef<int64_t> image,
                                              ArrayRef<int64_t> pad,
                                              ArrayRef<int64_t> window,
                                              ArrayRef<int64_t> strides,
                                              ArrayRef<int64_t> dilations) {
  if (llvm::all_of(pad, std::logical_not()))
    return Padding::Valid;
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis same{Padding::Same, window[i], strides[i], dilations[i]};
    WindowAxis valid{Padding::Valid, window[i], strides[i], dilations[i]};
    int64_t extent = image[i + 1];
    if (ShapedType::isDynamic(extent) ||
        same.getPaddingBefore(extent) != pad[2 * i] ||
        same.getOutputExtent(extent) !=
            valid.getOutputExtent(extent + pad[2 * i] + pad[2 * i + 1]))
      return std::nullopt;
  }
  return Padding::Same;
}

static Value getImagePaddings(ModelBuilder &b, ArrayRef<int64_t> pad) {
  Extents cells = {0, 0};
  llvm::append_range(cells, pad);
  cells.append(2, 0);
  return b.pairs(cells);
}

/// A bias of TOSA may be one value for all channels.
static Value getBias(ModelBuilder &b, Value bias, Value result) {
  return b.apply<BroadcastToOp>(bias, b.ints(getShape(result).back()));
}

template <typename OpT, typename TosaOp>
static Value convertConv(ModelBuilder &b, TosaOp op, Value weights,
                         ArrayRef<int64_t> window) {
  Value input = op.getInput();
  std::optional<Padding> padding = classifyPadding(
      getShape(input), op.getPad(), window, op.getStride(), op.getDilation());
  if (!padding)
    input = b.apply<PadOp>(input, getImagePaddings(b, op.getPad()));
  return b.apply<OpT>(input, weights, getBias(b, op.getBias(), op),
                      padding.value_or(Padding::Valid), op.getStride(),
                      op.getDilation());
}

static Value convertTransposed(ModelBuilder &b, tosa::TransposeConv2DOp op) {
  // `out_pad` is negative where the whole result is cropped.
  ArrayRef<int64_t> pad = op.getOutPad(), input = getShape(op.getInput());
  ArrayRef<int64_t> window = getShape(op.getWeight()).slice(1, 2);
  Extents shape(getShape(op)), crops = {-pad[0], -pad[1], -pad[2], -pad[3]};
  if (pad[0] > 0 || pad[2] > 0 ||
      ShapedType::isDynamicShape(input.drop_front()))
    return nullptr;
  shape[0] = 1;
  bool isSame = classifyPadding(shape, crops, window, op.getStride(), {1, 1}) ==
                Padding::Same;
  Extents sizes = shape;
  for (int i = 0; i < 2 && !isSame; ++i)
    shape[i + 1] += crops[2 * i] + std::max<int64_t>(crops[2 * i + 1], 0);
  Value result = b.applyAs<TransposeConvOp>(
      b.getF32Type(), b.ints(shape), op.getWeight(), op.getInput(),
      getBias(b, op.getBias(), op), isSame ? Padding::Same : Padding::Valid,
      op.getStride());
  if (shape == sizes)
    return result;
  sizes[0] = -1;
  return b.apply<SliceOp>(result, b.ints({0, crops[0], crops[2], 0}),
                          b.ints(sizes));
}

static Value convertMaxPool(ModelBuilder &b, tosa::MaxPool2dOp op) {
  Value input = op.getInput();
  std::optional<Padding> padding = classifyPadding(
      getShape(input), op.getPad(), op.getKernel(), op.getStride(), {1, 1});
  if (!padding)
    input = b.apply<PadV2Op>(input, getImagePaddings(b, op.getPad()),
                             b.real(-FLT_MAX));
  return b.apply<MaxPool2DOp>(input, op.getKernel(),
                              padding.value_or(Padding::Valid), op.getStride());
}

static Value convertAveragePool(ModelBuilder &b, tosa::AvgPool2dOp op) {
  ArrayRef<int64_t> input = getShape(op.getInput()), window = op.getKernel();
  if (std::optional<Padding> padding =
          classifyPadding(input, op.getPad(), window, op.getStride(), {1, 1}))
    return b.apply<AveragePool2DOp>(op.getInput(), window, *padding,
                                    op.getStride());
  if (ShapedType::isDynamicShape(input.drop_front()))
    return nullptr;

  // Zeros count in the mean, so each window is scaled by its share of them.
  Value mean = b.apply<AveragePool2DOp>(
      b.apply<PadOp>(op.getInput(), getImagePaddings(b, op.getPad())), window,
      Padding::Valid, op.getStride());
  if (b.hasFailed)
    return nullptr;
  auto getFactor = [&](int axis, int64_t position) {
    int64_t first = position * op.getStride()[axis] - op.getPad()[2 * axis];
    int64_t taps = std::min(first + window[axis], input[axis + 1]) -
                   std::max<int64_t>(first, 0);
    return float(window[axis]) / taps;
  };
  int64_t rows = getShape(mean)[1], columns = getShape(mean)[2];
  SmallVector<float> factors;
  for (int64_t i = 0; i < rows * columns; ++i)
    factors.push_back(getFactor(0, i / columns) * getFactor(1, i % columns));
  return b.apply<MulOp>(
      mean, b.constant(DenseElementsAttr::get(
                RankedTensorType::get({rows, columns, 1}, b.getF32Type()),
                ArrayRef(factors))));
}

//===----------------------------------------------------------------------===//
// Resizes
//===----------------------------------------------------------------------===//

static Value convertResize(ModelBuilder &b, tosa::ResizeOp op) {
  std::optional<Extents> scale = getTosaShape(op.getScale());
  std::optional<Extents> offset = getTosaShape(op.getOffset());
  ArrayRef<int64_t> from = getShape(op.getInput()).slice(1, 2),
                    to = getShape(op).slice(1, 2);
  if (!scale || !offset || ShapedType::isDynamicShape(from) ||
      ShapedType::isDynamicShape(to))
    return nullptr;
  bool isNearest = op.getMode() == tosa::ResizeMode::NEAREST_NEIGHBOR;
  auto settle = [&](int axis, double position) {
    position = std::clamp<double>(position, 0, from[axis] - 1);
    return isNearest ? std::floor(position + 0.5) : position;
  };
  auto getSource = [&](int axis, int64_t i) {
    return settle(axis, double(i * (*scale)[2 * axis + 1] + (*offset)[axis]) /
                            (*scale)[2 * axis]);
  };

  // Find the options under which the builtin reads the same positions.
  for (auto [corners, centers] :
       {std::pair(false, true), {false, false}, {true, false}}) {
    bool isSame = true;
    for (int axis = 0; axis < 2; ++axis) {
      bool aligns = corners && to[axis] > 1;
      double step = double(from[axis] - aligns) / (to[axis] - aligns);
      double start = centers                 ? step / 2 - 0.5
                     : isNearest && !corners ? -0.5
                                             : 0;
      for (int64_t i = 0; i < to[axis]; ++i)
        isSame &= std::abs(settle(axis, start + i * step) -
                           getSource(axis, i)) < 1e-6;
    }
    if (isSame && isNearest)
      return b.apply<ResizeNearestNeighborOp>(op.getInput(), b.ints(to),
                                              corners, centers);
    if (isSame)
      return b.apply<ResizeBilinearOp>(op.getInput(), b.ints(to), corners,
                                       centers);
  }
  if (!isNearest)
    return nullptr;
  Value result = op.getInput();
  for (int axis = 0; axis < 2; ++axis) {
    Extents sources;
    for (int64_t i = 0; i < to[axis]; ++i)
      sources.push_back(getSource(axis, i));
    result = b.apply<GatherOp>(result, b.ints(sources), axis + 1);
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Products and softmax
//===----------------------------------------------------------------------===//

static Value convertMatMul(ModelBuilder &b, tosa::MatMulOp op) {
  ArrayRef<int64_t> rhs = getShape(op.getB());
  if (rhs[0] != 1 || !getConstant(op.getB()))
    return b.apply<BatchMatMulOp>(op.getA(), op.getB());
  Value weights = b.transpose(b.reshape(op.getB(), rhs.drop_front()), {1, 0});
  return b.apply<FullyConnectedOp>(op.getA(), weights, Value(),
                                   Activation::None,
                                   /*keepNumDims=*/true);
}

/// Returns the axis along which `OpT` reduces `input` to `value`, or -1.
template <typename OpT>
static int64_t matchReduction(Value value, Value input) {
  auto op = value.getDefiningOp<OpT>();
  return op && op.getInput() == input ? getConstantInts(op.getAxes())->front()
                                      : -1;
}

/// exp(x - max(x)) * (1 / sum(exp(x - max(x)))), with or without the maximum.
/// The operands of `op` have been converted.
static Value convertSoftmax(ModelBuilder &b, tosa::MulOp op) {
  Value lhs = op.getInput1(), rhs = op.getInput2();
  if (lhs.getDefiningOp<DivOp>())
    std::swap(lhs, rhs);
  auto exp = lhs.getDefiningOp<ExpOp>();
  auto reciprocal = rhs.getDefiningOp<DivOp>();
  DenseElementsAttr one =
      reciprocal ? getConstant(reciprocal.getLhs()) : nullptr;
  if (!exp || !one || !one.isSplat() || one.getSplatValue<float>() != 1)
    return nullptr;
  int64_t axis = matchReduction<SumOp>(reciprocal.getRhs(), exp);
  if (axis < 0)
    return nullptr;
  Value input = exp.getInput();
  auto shifted = input.getDefiningOp<SubOp>();
  if (shifted &&
      matchReduction<ReduceMaxOp>(shifted.getRhs(), shifted.getLhs()) == axis)
    input = shifted.getLhs();
  auto axes = llvm::to_vector(llvm::seq<int64_t>(getShape(input).size()));
  std::swap(axes[axis], axes.back());
  return b.transpose(b.apply<SoftmaxOp>(b.transpose(input, axes)), axes);
}

Value qopt::convertTosaLayer(ModelBuilder &b, Operation *op) {
  if (!getElementTypeOrSelf(op->getResult(0)).isF32())
    return nullptr;
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](tosa::Conv2DOp conv) {
        return convertConv<Conv2DOp>(b, conv, conv.getWeight(),
                                     getShape(conv.getWeight()).slice(1, 2));
      })
      .Case([&](tosa::DepthwiseConv2DOp conv) {
        ArrayRef<int64_t> window = getShape(conv.getWeight()).take_front(2);
        return convertConv<DepthwiseConv2DOp>(
            b, conv, b.reshape(conv.getWeight(), {1, window[0], window[1], -1}),
            window);
      })
      .Case([&](tosa::Conv3DOp conv) {
        return convertConv<Conv3DOp>(
            b, conv, b.transpose(conv.getWeight(), {1, 2, 3, 4, 0}),
            getShape(conv.getWeight()).slice(1, 3));
      })
      .Case([&](tosa::TransposeConv2DOp conv) {
        return convertTransposed(b, conv);
      })
      .Case([&](tosa::MaxPool2dOp pool) { return convertMaxPool(b, pool); })
      .Case([&](tosa::AvgPool2dOp pool) { return convertAveragePool(b, pool); })
      .Case([&](tosa::ResizeOp resize) { return convertResize(b, resize); })
      .Case([&](tosa::MatMulOp product) { return convertMatMul(b, product); })
      .Case([&](tosa::MulOp product) { return convertSoftmax(b, product); })
      .Default(Value());
}
