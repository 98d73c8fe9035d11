//===- MovementOps.cpp - Ops that make or rearrange tensors ---------------===//

// The rules of the ops that select or place elements are in
// SelectionShapes.cpp.

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "HostTensor.h"

#include "qopt/Support/Limits.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qopt;

void QOptDialect::registerMovementOps() {
  addOperations<
#define GET_OP_LIST
#include "qopt/Dialect/QOpt/IR/MovementOps.cpp.inc"
      >();
}

Value qopt::createReshape(OpBuilder &builder, Location loc, Value input,
                          ArrayRef<int64_t> shape) {
  Extents listed(shape);
  llvm::replace(listed, kDynamic, int64_t(-1));
  return ReshapeOp::create(builder, loc, getTensorType(input).clone(shape),
                           input, createInts(builder, loc, listed));
}

//===----------------------------------------------------------------------===//
// Shapes as values, and tensors made from them
//===----------------------------------------------------------------------===//

LogicalResult ShapeOp::inferShapes(ResultShapes &shapes) {
  shapes.push_back({getRank(getInput())});
  return success();
}

LogicalResult RankOp::inferShapes(ResultShapes &shapes) {
  shapes.emplace_back();
  return success();
}

LogicalResult BroadcastArgsOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getLhs(), "a list of extents", 1)) ||
      failed(requireRank(*this, getRhs(), "a list of extents", 1)))
    return failure();
  std::optional<Extents> lhs = getConstantInts(getLhs());
  std::optional<Extents> rhs = getConstantInts(getRhs());
  if (!lhs || !rhs)
    return success();
  shapes.push_back({std::max(std::ssize(*lhs), std::ssize(*rhs))});
  return broadcastInto(*this, *lhs, *rhs);
}

LogicalResult RangeOp::inferShapes(ResultShapes &shapes) {
  bool isFloat = getType().getElementType().isF32();
  SmallVector<double, 3> bounds;
  for (Value operand : getOperands()) {
    if (failed(requireCount(*this, operand, "a bound")))
      return failure();
    DenseElementsAttr constant = getConstant(operand);
    if (!constant)
      return success();
    Scalar value = HostTensor(constant).get(0);
    bounds.push_back(isFloat ? value.real : value.integer);
  }
  double span = bounds[1] - bounds[0];
  double steps = isFloat ? float(span) / float(bounds[2]) : span / bounds[2];
  if (!(steps >= 0 && steps <= kMaxElements))
    return emitOpError("does not reach its limit from its start");
  shapes.push_back({static_cast<int64_t>(std::ceil(steps))});
  return success();
}

LogicalResult FillOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireCount(*this, getValue(), "a value")))
    return failure();
  return inferListedShape(*this, getShape(), shapes);
}

LogicalResult OneHotOp::inferShapes(ResultShapes &shapes) {
  Extents shape(getShape(getIndices()));
  int64_t axis = getAxis();
  if (failed(requireCount(*this, getDepth(), "a depth")) ||
      failed(requireCount(*this, getOnValue(), "a value")) ||
      failed(requireCount(*this, getOffValue(), "a value")) ||
      failed(resolveAxis(*this, axis, shape.size() + 1)))
    return failure();
  if (std::optional<Extents> depth = getConstantInts(getDepth())) {
    shape.insert(shape.begin() + axis, depth->front());
    shapes.push_back(shape);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The same elements in another arrangement
//===----------------------------------------------------------------------===//

LogicalResult ReshapeOp::inferShapes(ResultShapes &shapes) {
  if (failed(inferListedShape(*this, getShape(), shapes)))
    return failure();
  ArrayRef<int64_t> input = qopt::getShape(getInput());
  int64_t count = multiplyExtents(input);
  if (shapes.empty())
    return requireCount(*this, getResult(), "a result", count);
  Extents listed = shapes.front(), &shape = shapes.front();
  if (int64_t *open = llvm::find(shape, -1); open != shape.end()) {
    *open = 1;
    int64_t rest = multiplyExtents(shape);
    *open = !isKnown(count) ? kDynamic : rest > 0 ? count / rest : 0;
  }
  if (!agree(multiplyExtents(shape), count))
    return emitOpError() << "cannot reshape " << describe(input) << " to "
                         << describe(listed);
  return success();
}

LogicalResult SqueezeOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(getInput());
  Extents axes(getAxes());
  for (int64_t &axis : axes) {
    if (failed(resolveAxis(*this, axis, input.size())))
      return failure();
    if (!agree(input[axis], 1))
      return emitOpError() << "cannot remove axis " << axis << " of "
                           << describe(input);
  }
  if (axes.empty() && ShapedType::isDynamicShape(input))
    return success();
  Extents &shape = shapes.emplace_back();
  for (auto [axis, extent] : llvm::enumerate(input))
    if (axes.empty() ? extent != 1 : !llvm::is_contained(axes, int64_t(axis)))
      shape.push_back(extent);
  return success();
}

LogicalResult ExpandDimsOp::inferShapes(ResultShapes &shapes) {
  Extents shape(getShape(getInput()));
  std::optional<int64_t> axis;
  if (failed(resolveAxis(*this, getAxis(), shape.size() + 1, axis)))
    return failure();
  if (axis) {
    shape.insert(shape.begin() + *axis, 1);
    shapes.push_back(shape);
  }
  return success();
}

LogicalResult TransposeOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(getInput());
  if (failed(requireShape(*this, getPermutation(), "a permutation",
                          std::ssize(input))))
    return failure();
  std::optional<Extents> axes = getConstantInts(getPermutation());
  if (!axes)
    return success();
  for (int64_t &axis : *axes)
    if (failed(resolveAxis(*this, axis, input.size())))
      return failure();
  if (!isPermutationVector(*axes))
    return emitOpError() << describe(*axes) << " is not a permutation";
  shapes.emplace_back(applyPermutation(input, *axes));
  return success();
}

LogicalResult ReverseOp::inferShapes(ResultShapes &shapes) {
  std::optional<Extents> axes = getConstantInts(getAxes());
  if (!axes)
    return success();
  for (int64_t &axis : *axes)
    if (failed(resolveAxis(*this, axis, getRank(getInput()))))
      return failure();
  shapes.emplace_back(getShape(getInput()));
  return success();
}

LogicalResult ReverseSequenceOp::inferShapes(ResultShapes &shapes) {
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  int64_t time = getSeqDim(), batch = getBatchDim();
  if (failed(resolveAxis(*this, time, shape.size())) ||
      failed(resolveAxis(*this, batch, shape.size())))
    return failure();
  if (time == batch)
    return emitOpError("needs different axes for time and batch");
  return requireShape(*this, getLengths(), "lengths", shape[batch]);
}

LogicalResult SpaceToDepthOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 4)))
    return failure();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  for (int64_t axis : {1, 2}) {
    FailureOr<int64_t> blocks =
        divideExtent(*this, shape[axis], getBlockSize());
    if (failed(blocks))
      return failure();
    shape[axis] = *blocks;
    shape[3] = multiplyExtents({shape[3], getBlockSize()});
  }
  return success();
}

LogicalResult DepthToSpaceOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 4)))
    return failure();
  ArrayRef<int64_t> input = getShape(getInput());
  int64_t block = getBlockSize();
  FailureOr<int64_t> channels = divideExtent(*this, input[3], block * block);
  if (succeeded(channels))
    shapes.push_back({input[0], multiplyExtents({input[1], block}),
                      multiplyExtents({input[2], block}), *channels});
  return channels;
}

/// Reads the block shape and the paddings or crops of a move between space and
/// batch. Leaves `block` empty unless both are constants.
static LogicalResult readBlocks(Operation *op, Extents &block,
                                Extents &borders) {
  Value input = op->getOperand(0), blockShape = op->getOperand(1);
  if (failed(requireWeights(op, blockShape, "a block shape", 1)))
    return failure();
  int64_t count = getShape(blockShape).front();
  if (failed(requireRank(op, input, "an input", count + 1, kMaxRank)) ||
      failed(requireShape(op, op->getOperand(2), "borders", {count, 2})))
    return failure();
  std::optional<Extents> sizes = getConstantInts(blockShape);
  std::optional<Extents> cells = getConstantInts(op->getOperand(2));
  if (!sizes || !cells)
    return success();
  if (*llvm::min_element(*sizes) <= 0 || *llvm::min_element(*cells) < 0)
    return op->emitOpError("needs positive blocks and no negative border");
  block = *sizes;
  for (int64_t i = 0; i < count; ++i)
    borders.push_back((*cells)[2 * i] + (*cells)[2 * i + 1]);
  return success();
}

LogicalResult SpaceToBatchNdOp::inferShapes(ResultShapes &shapes) {
  Extents block, paddings;
  if (failed(readBlocks(*this, block, paddings)))
    return failure();
  if (block.empty())
    return success();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  shape[0] = multiplyExtents({shape[0], multiplyExtents(block)});
  for (auto [i, size] : llvm::enumerate(block)) {
    FailureOr<int64_t> blocks =
        divideExtent(*this, addExtents(shape[i + 1], paddings[i]), size);
    if (failed(blocks))
      return failure();
    shape[i + 1] = *blocks;
  }
  return success();
}

LogicalResult BatchToSpaceNdOp::inferShapes(ResultShapes &shapes) {
  Extents block, crops;
  if (failed(readBlocks(*this, block, crops)))
    return failure();
  if (block.empty())
    return success();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  for (auto [i, size] : llvm::enumerate(block))
    shape[i + 1] = addExtents(multiplyExtents({shape[i + 1], size}), -crops[i]);
  FailureOr<int64_t> batch =
      divideExtent(*this, shape[0], multiplyExtents(block));
  if (succeeded(batch))
    shape[0] = *batch;
  return batch;
}

LogicalResult BitcastOp::inferShapes(ResultShapes &shapes) {
  int64_t from = getInput().getType().getElementTypeBitWidth();
  int64_t to = getType().getElementTypeBitWidth();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  if (from > to)
    shape.push_back(from / to);
  if (from < to && (shape.empty() || !agree(shape.pop_back_val(), to / from)))
    return emitOpError("needs a last axis of extent ") << to / from;
  return success();
}

//===----------------------------------------------------------------------===//
// More elements
//===----------------------------------------------------------------------===//

/// Returns the shape that all operands share, but for the extents along
/// `summed`, which add up.
static FailureOr<Extents> mergeShapes(Operation *op,
                                      std::optional<int64_t> summed) {
  Extents shape(getShape(op->getOperand(0)));
  int64_t total = 0;
  if (summed)
    shape[*summed] = kDynamic;
  for (Value operand : op->getOperands()) {
    if (failed(requireShape(op, operand, "an operand", shape)))
      return failure();
    for (auto [axis, extent] : llvm::enumerate(getShape(operand))) {
      if (summed == int64_t(axis))
        total = addExtents(total, extent);
      else if (isKnown(extent))
        shape[axis] = extent;
    }
  }
  if (summed)
    shape[*summed] = total;
  return shape;
}

LogicalResult ConcatenationOp::inferShapes(ResultShapes &shapes) {
  if (getInputs().empty())
    return emitOpError("needs an operand");
  int64_t axis = getAxis();
  if (failed(resolveAxis(*this, axis, getRank(getOperand(0)))))
    return failure();
  FailureOr<Extents> shape = mergeShapes(*this, axis);
  if (succeeded(shape))
    shapes.push_back(*shape);
  return shape;
}

LogicalResult PackOp::inferShapes(ResultShapes &shapes) {
  if (getInputs().empty())
    return emitOpError("needs an operand");
  int64_t axis = getAxis();
  FailureOr<Extents> shape = mergeShapes(*this, std::nullopt);
  if (failed(shape) || failed(resolveAxis(*this, axis, shape->size() + 1)))
    return failure();
  shape->insert(shape->begin() + axis, getNumOperands());
  shapes.push_back(*shape);
  return success();
}

static LogicalResult inferPaddedShape(Operation *op, ResultShapes &shapes) {
  Extents shape(getShape(op->getOperand(0)));
  if (failed(requireShape(op, op->getOperand(1), "paddings",
                          {std::ssize(shape), 2})) ||
      (op->getNumOperands() == 3 &&
       failed(requireCount(op, op->getOperand(2), "a value"))))
    return failure();
  std::optional<Extents> paddings = getConstantInts(op->getOperand(1));
  if (!paddings)
    return success();
  auto mirror = dyn_cast<MirrorPadOp>(op);
  for (auto [i, cells] : llvm::enumerate(*paddings)) {
    int64_t extent = getShape(op->getOperand(0))[i / 2];
    if (cells < 0)
      return op->emitOpError("has the negative padding ") << cells;
    if (mirror && isKnown(extent) &&
        cells > extent - (mirror.getMode() == MirrorMode::Reflect))
      return op->emitOpError()
             << "cannot mirror " << cells << " of " << extent << " cells";
    shape[i / 2] = addExtents(shape[i / 2], cells);
  }
  shapes.push_back(shape);
  return success();
}

LogicalResult TileOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireShape(*this, getMultiples(), "multiples",
                          getRank(getInput()))))
    return failure();
  if (std::optional<Extents> multiples = getConstantInts(getMultiples())) {
    for (auto [count, extent] : llvm::zip(*multiples, getShape(getInput())))
      count = multiplyExtents({count, extent});
    shapes.push_back(*multiples);
  }
  return success();
}

LogicalResult BroadcastToOp::inferShapes(ResultShapes &shapes) {
  if (failed(inferListedShape(*this, getShape(), shapes)))
    return failure();
  if (shapes.empty())
    return success();
  Extents shape = shapes.front();
  if (failed(broadcastInto(*this, shape, qopt::getShape(getInput()))))
    return failure();
  if (failed(verifyCompatibleShape(shape, shapes.front())))
    return emitOpError() << "cannot broadcast " << getInput().getType()
                         << " to " << describe(shapes.front());
  return success();
}

LogicalResult DilateOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireShape(*this, getDilations(), "dilations",
                          getRank(getInput()))) ||
      failed(requireCount(*this, getValue(), "a value")))
    return failure();
  std::optional<Extents> dilations = getConstantInts(getDilations());
  if (!dilations)
    return success();
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  for (auto [extent, dilation] : llvm::zip(shape, *dilations)) {
    if (dilation <= 0)
      return emitOpError("needs positive dilations");
    if (extent > 0)
      extent = (extent - 1) * dilation + 1;
  }
  return success();
}

LogicalResult MatrixDiagOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 1, kMaxRank)))
    return failure();
  ArrayRef<int64_t> input = getShape(getInput());
  shapes.emplace_back(input).push_back(input.back());
  return success();
}

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/MovementOps.cpp.inc"
