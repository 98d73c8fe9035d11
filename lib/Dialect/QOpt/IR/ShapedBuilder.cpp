//===- ShapedBuilder.cpp - Ops with inferred shapes -----------------------===//

#include "qopt/Dialect/QOpt/IR/ShapedBuilder.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"

using namespace mlir;
using namespace mlir::qopt;

Value ShapedBuilder::settle(Operation *op) {
  hasFailed = hasFailed || failed(op->getName().verifyInvariants(op)) ||
              failed(inferResultShapes(op)) ||
              failed(op->getName().verifyInvariants(op));
  if (isFloat)
    op->setAttr(kPrecisionAttr, builder.getStringAttr("float32"));
  return op->getResult(0);
}

Value ShapedBuilder::reals(ArrayRef<float> values, ArrayRef<int64_t> shape) {
  return ConstantOp::create(
      builder, loc,
      DenseElementsAttr::get(RankedTensorType::get(shape, builder.getF32Type()),
                             values));
}

Value ShapedBuilder::iota(ArrayRef<int64_t> shape) {
  return createInts(builder, loc,
                    llvm::to_vector(llvm::seq(llvm::product_of(shape))), shape);
}

Value ShapedBuilder::cast(Value input, Type element) {
  if (getElementTypeOrSelf(input) == element)
    return input;
  return make<CastOp>(getTensorType(input).clone(element), input);
}

Value ShapedBuilder::reshape(Value input, ArrayRef<int64_t> shape) {
  return settle(createReshape(builder, loc, input, shape).getDefiningOp());
}

Value ShapedBuilder::concatenate(ValueRange parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  return make<ConcatenationOp>(getTensorType(parts.front()), parts, axis);
}

Value ShapedBuilder::slice(Value input, int64_t axis, SliceRange range) {
  Extents begin(getShape(input).size()), end(begin), strides(begin.size(), 1);
  begin[axis] = range.begin;
  end[axis] = range.begin + (range.size - 1) * range.stride + 1;
  strides[axis] = range.stride;
  int64_t whole = llvm::maskTrailingOnes<uint64_t>(begin.size()) & ~(1 << axis);
  return apply<StridedSliceOp>(input, ints(begin), ints(end), ints(strides),
                               /*begin_mask=*/whole, /*end_mask=*/whole);
}

Value ShapedBuilder::pad(Value input, int64_t axis, int64_t before,
                         int64_t after) {
  if (before == 0 && after == 0)
    return input;
  int64_t rank = getShape(input).size();
  SmallVector<int64_t> cells(2 * rank);
  cells[2 * axis] = before;
  cells[2 * axis + 1] = after;
  return apply<PadOp>(input, createInts(builder, loc, cells, Extents{rank, 2}));
}

SmallVector<Value> ShapedBuilder::slide(Value input, int64_t axis,
                                        WindowAxis window) {
  int64_t extent = getShape(input)[axis];
  int64_t positions = window.getOutputExtent(extent);
  int64_t before = window.getPaddingBefore(extent);
  int64_t reach = (positions - 1) * window.stride + window.getSpan();
  Value padded =
      pad(input, axis, before, std::max<int64_t>(reach - before - extent, 0));
  return llvm::map_to_vector(llvm::seq(window.size), [&](int64_t cell) {
    return slice(padded, axis,
                 {cell * window.dilation, positions, window.stride});
  });
}
