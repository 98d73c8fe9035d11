//===- NNOps.cpp - Layers of neural networks ------------------------------===//

#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "ShapeRules.h"

#include "qopt/Support/Limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;

void QOptDialect::registerNNOps() {
  addOperations<
#define GET_OP_LIST
#include "qopt/Dialect/QOpt/IR/NNOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// Layers with weights
//===----------------------------------------------------------------------===//

/// Checks the weights and bias of `op` against its input's type and each other.
static LogicalResult verifyLayer(WeightedOpInterface op, int64_t weightRank) {
  Value input = op.getInputOperand().get(),
        weights = op.getWeightOperand().get();
  if (failed(requireWeights(op, weights, "weights", weightRank)))
    return failure();
  if (isQuantized(input) && !isQuantized(weights))
    return op.emitOpError("has a quantized input, but float weights");
  int axis = op.getWeightLayout().channelAxis;
  auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(
      getElementTypeOrSelf(weights));
  if (perAxis && perAxis.getQuantizedDimension() != axis)
    return op.emitOpError() << "needs the weights' scales along axis " << axis
                            << ", not " << perAxis.getQuantizedDimension();

  OpOperand *bias = op.getBiasOperand();
  if (!bias)
    return success();
  if (getElementTypeOrSelf(bias->get()).isF32() == isQuantized(input))
    return op.emitOpError("needs an integer bias with a quantized input, and "
                          "a float bias otherwise");
  return requireShape(op, bias->get(), "a bias", getShape(weights)[axis]);
}

/// Appends the shape of a convolution or pool of `input` with `channels`.
static LogicalResult
inferWindowedShape(Operation *op, Value input, ArrayRef<int64_t> window,
                   Padding padding, ArrayRef<int64_t> strides,
                   ArrayRef<int64_t> dilations, int64_t channels,
                   ResultShapes &shapes) {
  Extents &shape = shapes.emplace_back(getShape(input));
  shape.back() = channels;
  for (auto [i, size] : llvm::enumerate(window)) {
    WindowAxis axis{padding, size, strides[i], dilations[i]};
    int64_t extent = shape[i + 1];
    shape[i + 1] = axis.getOutputExtent(extent);
    if (shape[i + 1] == 0 || axis.getSpan() > kMaxElements)
      return op->emitOpError()
             << "cannot fit a window that spans " << axis.getSpan()
             << " cells in the input " << describe(getShape(input));
  }
  return success();
}

/// Appends the shape that `outputShape` gives to a transposed convolution.
static LogicalResult inferTransposedShape(Operation *op, int64_t channels,
                                          ResultShapes &shapes) {
  Value outputShape = op->getOperand(0), input = op->getOperand(2);
  if (failed(requireShape(op, outputShape, "an output shape", getRank(input))))
    return failure();
  std::optional<Extents> shape = getConstantInts(outputShape);
  if (!shape)
    return success();
  if (shape->back() != channels)
    return op->emitOpError()
           << "has weights for " << channels
           << " channels, but the output shape " << describe(*shape);
  shape->front() = getShape(input).front();
  shapes.push_back(*shape);
  return success();
}

static LogicalResult requireChannels(Operation *op, Value input, int64_t rank,
                                     int64_t channels) {
  Extents shape(rank, kDynamic);
  shape.back() = channels;
  return requireShape(op, input, "an input", shape);
}

LogicalResult Conv2DOp::inferShapes(ResultShapes &shapes) {
  if (failed(verifyLayer(*this, 4)) ||
      failed(requireRank(*this, getInput(), "an input", 4)))
    return failure();
  ArrayRef<int64_t> weights = getShape(getWeights());
  FailureOr<int64_t> groups =
      divideExtent(*this, getShape(getInput())[3], weights[3]);
  if (failed(groups) || failed(divideExtent(*this, weights[0], *groups)))
    return failure();
  return inferWindowedShape(*this, getInput(), weights.slice(1, 2),
                            getPadding(), getStrides(), getDilations(),
                            weights[0], shapes);
}

LogicalResult DepthwiseConv2DOp::inferShapes(ResultShapes &shapes) {
  if (failed(verifyLayer(*this, 4)) ||
      failed(requireRank(*this, getInput(), "an input", 4)) ||
      failed(requireShape(*this, getWeights(), "weights",
                          {1, kDynamic, kDynamic, kDynamic})))
    return failure();
  ArrayRef<int64_t> weights = getShape(getWeights());
  if (failed(divideExtent(*this, weights[3], getShape(getInput())[3])))
    return failure();
  return inferWindowedShape(*this, getInput(), weights.slice(1, 2),
                            getPadding(), getStrides(), getDilations(),
                            weights[3], shapes);
}

LogicalResult TransposeConvOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> weights = getShape(getWeights());
  if (failed(verifyLayer(*this, 4)) ||
      failed(requireChannels(*this, getInput(), 4, weights[3])))
    return failure();
  return inferTransposedShape(*this, weights[0], shapes);
}

LogicalResult FullyConnectedOp::inferShapes(ResultShapes &shapes) {
  if (failed(verifyLayer(*this, 2)) ||
      failed(requireRank(*this, getInput(), "an input", 1, kMaxRank)))
    return failure();
  ArrayRef<int64_t> weights = getShape(getWeights());
  Extents shape(getShape(getInput()));
  if (getKeepNumDims()) {
    shape.back() = weights[0];
    shapes.push_back(shape);
    return requireChannels(*this, getInput(), shape.size(), weights[1]);
  }
  FailureOr<int64_t> rows =
      divideExtent(*this, multiplyExtents(shape), weights[1]);
  if (succeeded(rows))
    shapes.push_back({*rows, weights[0]});
  return rows;
}

LogicalResult Conv3DOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> weights = getShape(getWeights());
  if (failed(requireWeights(*this, getWeights(), "weights", 5)) ||
      failed(requireChannels(*this, getInput(), 5, weights[3])) ||
      failed(requireShape(*this, getBias(), "a bias", weights[4])))
    return failure();
  return inferWindowedShape(*this, getInput(), weights.take_front(3),
                            getPadding(), getStrides(), getDilations(),
                            weights[4], shapes);
}

LogicalResult Conv3DTransposeOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> weights = getShape(getWeights());
  if (failed(requireWeights(*this, getWeights(), "weights", 5)) ||
      failed(requireChannels(*this, getInput(), 5, weights[4])) ||
      failed(requireShape(*this, getBias(), "a bias", weights[3])))
    return failure();
  return inferTransposedShape(*this, weights[3], shapes);
}

LogicalResult BatchMatMulOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getLhs(), "an operand", 2, kMaxRank)) ||
      failed(requireRank(*this, getRhs(), "an operand", 2, kMaxRank)))
    return failure();
  if (isQuantized(getLhs()) &&
      !isa<quant::UniformQuantizedType>(getElementTypeOrSelf(getRhs())))
    return emitOpError("needs both operands quantized per tensor, if the "
                       "first is");
  ArrayRef<int64_t> lhs = getShape(getLhs()), rhs = getShape(getRhs());
  ArrayRef<int64_t> left = lhs.take_back(2), right = rhs.take_back(2);
  if (!agree(left[!getAdjX()], right[getAdjY()]))
    return emitOpError() << "cannot multiply " << describe(lhs) << " by "
                         << describe(rhs);
  Extents &shape = shapes.emplace_back(lhs.drop_back(2));
  if (failed(broadcastInto(*this, shape, rhs.drop_back(2))))
    return failure();
  shape.append({left[getAdjX()], right[!getAdjY()]});
  return success();
}

//===----------------------------------------------------------------------===//
// Pools, resizes and normalizations
//===----------------------------------------------------------------------===//

static LogicalResult inferPoolShape(Operation *op, ArrayRef<int64_t> window,
                                    Padding padding, ArrayRef<int64_t> strides,
                                    ResultShapes &shapes) {
  Value input = op->getOperand(0);
  if (failed(requireRank(op, input, "an input", 4)))
    return failure();
  return inferWindowedShape(op, input, window, padding, strides, {1, 1},
                            getShape(input).back(), shapes);
}

static LogicalResult inferResizedShape(Operation *op, ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(op->getOperand(0));
  if (failed(requireRank(op, op->getOperand(0), "an input", 4)) ||
      failed(requireCount(op, op->getOperand(1), "a size", 2)))
    return failure();
  if (std::optional<Extents> size = getConstantInts(op->getOperand(1)))
    shapes.push_back({input[0], size->front(), size->back(), input[3]});
  return success();
}

static LogicalResult inferNormalizedShape(Operation *op, ResultShapes &shapes) {
  shapes.emplace_back(getShape(op->getOperand(0)));
  return requireRank(op, op->getOperand(0), "an input", 1, kMaxRank);
}

/// Checks that each operand but the first has one value, or one per channel.
static LogicalResult requireParameters(Operation *op, int64_t channels) {
  for (Value parameter : op->getOperands().drop_front())
    if (multiplyExtents(getShape(parameter)) != 1 &&
        failed(requireCount(op, parameter, "a parameter", channels)))
      return failure();
  return success();
}

LogicalResult InstanceNormOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 3, 4)))
    return failure();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  return requireParameters(*this, shape[shape.size() == 3 ? 1 : 3]);
}

LogicalResult RmsNormOp::inferShapes(ResultShapes &shapes) {
  if (failed(inferNormalizedShape(*this, shapes)))
    return failure();
  return requireParameters(*this, shapes.front().back());
}

//===----------------------------------------------------------------------===//
// Signals and detection
//===----------------------------------------------------------------------===//

LogicalResult Rfft2DOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 2, kMaxRank)) ||
      failed(requireShape(*this, getFftLength(), "lengths", 2)))
    return failure();
  std::optional<Extents> lengths = getConstantInts(getFftLength());
  if (!lengths)
    return success();
  if (!llvm::all_of(*lengths, llvm::isPowerOf2_64))
    return emitOpError("needs powers of two as lengths, but has ")
           << describe(*lengths);
  shapes.emplace_back(getShape(getInput()).drop_back(2))
      .append({lengths->front(), lengths->back() / 2 + 1});
  return success();
}

LogicalResult DetectionPostProcessOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireWeights(*this, getAnchors(), "anchors", 2)))
    return failure();
  int64_t anchors = getShape(getAnchors())[0];
  if (failed(requireShape(*this, getAnchors(), "anchors", {anchors, 4})) ||
      failed(requireShape(*this, getBoxEncodings(), "boxes",
                          {1, anchors, kDynamic})) ||
      failed(requireShape(*this, getClassScores(), "scores",
                          {1, anchors, kDynamic})))
    return failure();
  int64_t coordinates = getShape(getBoxEncodings())[2];
  if (isKnown(coordinates) && coordinates < 4)
    return emitOpError("needs four coordinates for each box");
  int64_t scores = getShape(getClassScores())[2];
  if (!agree(scores, getNumClasses()) && scores != getNumClasses() + 1)
    return emitOpError() << "has " << scores << " scores for "
                         << getNumClasses() << " classes";
  if (getUseRegularNms() && getDetectionsPerClass() <= 0)
    return emitOpError("needs a positive number of detections per class");
  int64_t count = getMaxDetections() * getMaxClassesPerDetection();
  shapes.append({{1, count, 4}, {1, count}, {1, count}, {1}});
  return success();
}

static LogicalResult inferSuppressionShapes(Operation *op,
                                            ResultShapes &shapes) {
  Value boxes = op->getOperand(0);
  if (failed(requireShape(op, boxes, "boxes", {kDynamic, 4})) ||
      failed(requireShape(op, op->getOperand(1), "scores", getShape(boxes)[0])))
    return failure();
  for (Value parameter : op->getOperands().drop_front(2))
    if (failed(requireCount(op, parameter, "a parameter")))
      return failure();
  if (std::optional<Extents> size = getConstantInts(op->getOperand(2))) {
    shapes.assign(op->getNumResults() - 1, *size);
    shapes.emplace_back();
  }
  return success();
}

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/NNOps.cpp.inc"
