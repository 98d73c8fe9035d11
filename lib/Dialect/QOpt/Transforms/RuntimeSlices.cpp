//===- RuntimeSlices.cpp - Slices at run-time positions -------------------===//

#include "RuntimeSlices.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"

using namespace mlir;
using namespace mlir::qopt;

std::optional<SmallVector<Index>> qopt::traceIndices(Value list,
                                                     unsigned depth) {
  SmallVector<Index> indices;
  if (std::optional<Extents> values = getConstantInts(list)) {
    for (int64_t value : *values)
      indices.push_back({nullptr, value});
    return indices;
  }
  RankedTensorType type = getTensorType(list);
  if (!type.hasStaticShape() || type.getNumElements() > 16 || depth == 0)
    return std::nullopt;

  Operation *op = list.getDefiningOp();
  if (isa_and_present<ExpandDimsOp, ReshapeOp, SqueezeOp>(op))
    return traceIndices(op->getOperand(0), depth - 1);
  if (isa_and_present<ConcatenationOp, PackOp>(op) &&
      getFusedKindOf(op) == FusedKind::None &&
      normalizeAxis(isa<PackOp>(op) ? cast<PackOp>(op).getAxis()
                                    : cast<ConcatenationOp>(op).getAxis(),
                    type.getRank()) == 0) {
    for (Value part : op->getOperands()) {
      std::optional<SmallVector<Index>> traced = traceIndices(part, depth - 1);
      if (!traced)
        return std::nullopt;
      indices.append(*traced);
    }
    return indices;
  }
  if (type.getNumElements() != 1)
    return std::nullopt;
  if (auto slice = dyn_cast_if_present<StridedSliceOp>(op);
      slice && getShape(slice.getInput()).size() == 1 &&
      llvm::all_of(op->getOperands().drop_front(), getConstant))
    if (auto all = traceIndices(slice.getInput(), depth - 1))
      return {{(*all)[slice.getRanges().front().begin]}};
  if (isa_and_present<AddOp, SubOp>(op) &&
      getFusedKindOf(op) == FusedKind::None) {
    auto lhs = traceIndices(op->getOperand(0), depth - 1);
    auto rhs = traceIndices(op->getOperand(1), depth - 1);
    if (lhs && rhs && !(lhs->front().base && rhs->front().base)) {
      Index x = lhs->front(), y = rhs->front();
      if (isa<SubOp>(op))
        y = {y.base, -y.offset, !y.isNegated};
      Index sum = y.base ? y : x;
      sum.offset = x.offset + y.offset;
      return {{sum}};
    }
  }
  return {{{list, 0}}};
}

bool qopt::matchRows(SliceOp slice, Index &begin, Index &size) {
  auto begins = traceIndices(slice.getBegin()),
       sizes = traceIndices(slice.getSize());
  if (!begins || !sizes || begins->empty())
    return false;
  for (auto [axis, extent] : llvm::enumerate(getShape(slice.getInput())))
    if (axis > 0 && ((*begins)[axis] != Index{} ||
                     ((*sizes)[axis] != Index{nullptr, -1} &&
                      (*sizes)[axis] != Index{nullptr, extent})))
      return false;
  begin = begins->front();
  size = sizes->front();
  return true;
}

/// concatenation(x[:i], rows, x[i + n:]) -> dynamic_update_slice(x, rows, i)
static Value rebuildUpdate(OpBuilder &builder, ConcatenationOp op) {
  if (op.getNumOperands() != 3 || op.getAxis() != 0 ||
      op.getActivation() != Activation::None)
    return nullptr;
  auto head = op.getOperand(0).getDefiningOp<SliceOp>();
  auto tail = op.getOperand(2).getDefiningOp<SliceOp>();
  Value rows = op.getOperand(1);
  Index headBegin, headSize, tailBegin, tailSize;
  if (!head || !tail || head.getInput() != tail.getInput() ||
      !getTensorType(rows).hasStaticShape() ||
      !matchRows(head, headBegin, headSize) ||
      !matchRows(tail, tailBegin, tailSize) || headBegin != Index{} ||
      !headSize.base || headSize.isNegated || tailSize != Index{nullptr, -1} ||
      tailBegin != Index{headSize.base, headSize.offset + getShape(rows)[0]})
    return nullptr;
  // The head's other sizes are -1 or whole extents, and both clamp to a start
  // of zero.
  return DynamicUpdateSliceOp::create(
      builder, op.getLoc(), op.getType().clone(getShape(head.getInput())),
      head.getInput(), rows, head.getSize());
}

/// x[i, :, ...] -> gather(x, i), also along another axis.
static Value rebuildPick(OpBuilder &builder, StridedSliceOp op) {
  auto begins = traceIndices(op.getBegin());
  std::optional<Extents> strides = getConstantInts(op.getStrides());
  uint64_t picked = op.getShrinkAxisMask();
  if (!begins || !strides || !llvm::isPowerOf2_64(picked) ||
      op.getEllipsisMask() || op.getNewAxisMask() ||
      begins->size() > getShape(op.getInput()).size())
    return nullptr;
  size_t axis = llvm::Log2_64(picked);
  uint64_t others = llvm::maskTrailingOnes<uint64_t>(begins->size()) & ~picked;
  if (axis >= begins->size() || !(*begins)[axis].base ||
      op.getBeginMask() & picked ||
      (op.getBeginMask() & op.getEndMask() & others) != others ||
      llvm::any_of(*strides, [](int64_t stride) { return stride != 1; }))
    return nullptr;

  // A negative index counts from the end.
  Location loc = op.getLoc();
  Extents shape(getShape(op.getInput()));
  RankedTensorType scalar = op.getBegin().getType().clone(Extents());
  Value index = GatherOp::create(builder, loc, scalar, op.getBegin(),
                                 createInts(builder, loc, axis, Extents()));
  Value extent = CastOp::create(
      builder, loc, scalar, createInts(builder, loc, shape[axis], Extents()));
  index = FloorModOp::create(builder, loc, scalar, index, extent);
  shape.erase(shape.begin() + axis);
  return GatherOp::create(builder, loc, op.getType().clone(shape),
                          op.getInput(), index, axis);
}

Value qopt::rebuildRuntimeSlice(Operation *op) {
  OpBuilder builder(op);
  if (auto concatenation = dyn_cast<ConcatenationOp>(op))
    return rebuildUpdate(builder, concatenation);
  if (auto slice = dyn_cast<StridedSliceOp>(op))
    return rebuildPick(builder, slice);
  return nullptr;
}
