//===- MathOps.cpp - Elementwise ops and reductions -----------------------===//

#include "qopt/Dialect/QOpt/IR/MathOps.h"

#include "ScalarExpr.h"
#include "ShapeRules.h"

#include "qopt/Support/Limits.h"

using namespace mlir;
using namespace mlir::qopt;

void QOptDialect::registerMathOps() {
  addOperations<
#define GET_OP_LIST
#include "qopt/Dialect/QOpt/IR/MathOps.cpp.inc"
      >();
}

LogicalResult FakeQuantOp::verify() {
  if (getNumBits() < 2 || getNumBits() > 16)
    return emitOpError("needs 2 to 16 bits, but has ") << getNumBits();
  if (!(getMin() < getMax()) || !std::isfinite(getMax() - getMin()))
    return emitOpError("needs a finite range with min below max");
  return success();
}

static LogicalResult inferReducedShape(Operation *op, bool keepDims,
                                       ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(op->getOperand(0));
  std::optional<Extents> axes = getConstantInts(op->getOperand(1));
  if (!axes)
    return success();
  // TFLite ignores the axes of a scalar.
  for (int64_t &axis : *axes)
    if (failed(resolveAxis(op, axis, std::max<int64_t>(input.size(), 1))))
      return failure();
  Extents &shape = shapes.emplace_back();
  for (auto [axis, extent] : llvm::enumerate(input)) {
    if (!llvm::is_contained(*axes, int64_t(axis)))
      shape.push_back(extent);
    else if (keepDims)
      shape.push_back(1);
  }
  return success();
}

static LogicalResult inferPositionShape(Operation *op, ResultShapes &shapes) {
  Extents shape(getShape(op->getOperand(0)));
  std::optional<int64_t> axis;
  if (failed(resolveAxis(op, op->getOperand(1), shape.size(), axis)))
    return failure();
  if (axis) {
    shape.erase(shape.begin() + *axis);
    shapes.push_back(shape);
  }
  return success();
}

LogicalResult CumsumOp::inferShapes(ResultShapes &shapes) {
  std::optional<int64_t> axis;
  if (failed(resolveAxis(*this, getAxis(), getRank(getInput()), axis)))
    return failure();
  if (axis)
    shapes.emplace_back(getShape(getInput()));
  return success();
}

LogicalResult TopKOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 1, kMaxRank)) ||
      failed(requireCount(*this, getK(), "k")))
    return failure();
  std::optional<Extents> k = getConstantInts(getK());
  if (!k)
    return success();
  Extents shape(getShape(getInput()));
  if (isKnown(shape.back()) && k->front() > shape.back())
    return emitOpError() << "cannot take " << k->front() << " of "
                         << shape.back() << " values";
  shape.back() = k->front();
  shapes.assign(2, shape);
  return success();
}

LogicalResult SegmentSumOp::inferShapes(ResultShapes &shapes) {
  Extents shape(getShape(getInput()));
  if (failed(requireRank(*this, getInput(), "an input", 1, kMaxRank)) ||
      failed(requireShape(*this, getSegmentIds(), "ids", shape.front())))
    return failure();
  std::optional<Extents> ids = getConstantInts(getSegmentIds());
  if (!ids)
    return success();
  if (!llvm::is_sorted(*ids) || (!ids->empty() && ids->front() < 0))
    return emitOpError("needs ids that are sorted and not negative");
  shape.front() = ids->empty() ? 0 : ids->back() + 1;
  shapes.push_back(shape);
  return success();
}

static LogicalResult inferSegmentsShape(Operation *op, ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(op->getOperand(0));
  Value ids = op->getOperand(1), segments = op->getOperand(2);
  if (failed(requireShape(op, ids, "ids", input.take_front(getRank(ids)))) ||
      failed(requireCount(op, segments, "a number of segments")))
    return failure();
  if (std::optional<Extents> count = getConstantInts(segments))
    llvm::append_range(shapes.emplace_back(*count),
                       input.drop_front(getRank(ids)));
  return success();
}

LogicalResult ReduceWindowOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireCount(*this, getInit(), "an initial value")))
    return failure();
  bool isLogical =
      getCombiner() == Combiner::All || getCombiner() == Combiner::Any;
  if (isLogical != getType().getElementType().isInteger(1))
    return emitOpError("needs i1 for `all` and `any`, and numbers otherwise");
  SmallVector<Extents> lists;
  for (Value list : {getWindow(), getStrides(), getDilations()}) {
    if (failed(requireCount(*this, list, "a window", getRank(getInput()))))
      return failure();
    std::optional<Extents> values = getConstantInts(list);
    if (!values)
      return success();
    if (llvm::any_of(*values, [](int64_t value) { return value <= 0; }))
      return emitOpError("needs a positive window, strides and dilations");
    lists.push_back(*values);
  }
  Extents &shape = shapes.emplace_back();
  for (auto [i, extent] : llvm::enumerate(getShape(getInput())))
    shape.push_back(
        WindowAxis{Padding::Valid, lists[0][i], lists[1][i], lists[2][i]}
            .getOutputExtent(extent));
  return success();
}

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/MathOps.cpp.inc"
