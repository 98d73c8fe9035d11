//===- Movement.cpp - Constants and data movement as TOSA -----------------===//

#include "TosaBuilder.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;

static Value takeRanges(TosaBuilder &b, Value x, ArrayRef<SliceRange> ranges) {
  for (auto [axis, range] : llvm::enumerate(ranges)) {
    if (range.stride == 1 || range.size == 1) {
      x = b.sliceAxis(x, axis, range.begin, range.size);
      continue;
    }
    SmallVector<int32_t> positions;
    for (int64_t i = 0; i < range.size; ++i)
      positions.push_back(range.begin + i * range.stride);
    x = b.gather(x, axis, b.list(b.getI32Type(), positions));
  }
  return x;
}

/// Moves blocks of pixels into the channels, or back.
static Value moveBlocks(TosaBuilder &b, Operation *op, int64_t block) {
  ArrayRef<int64_t> from = getShape(op->getOperand(0)),
                    to = getShape(op->getResult(0));
  Extents split = isa<SpaceToDepthOp>(op)
                      ? Extents{from[0], to[1], block, to[2], block, from[3]}
                      : Extents{from[0], from[1], from[2], block, block, to[3]};
  return b.transpose(b.reshape(op->getOperand(0), split), {0, 1, 3, 2, 4, 5});
}

static Value convertGather(TosaBuilder &b, Value x, int64_t axis,
                           Value indices) {
  axis = normalizeAxis(axis, getShape(x).size());
  if (getConstant(indices) || !getElementTypeOrSelf(indices).isInteger(64))
    return b.gather(
        x, axis,
        b.clamp(b.cast(indices, b.getI32Type()), 0, getShape(x)[axis] - 1));
  return b.refuse("64-bit indices");
}

static Value convertPad(TosaBuilder &b, tensor::PadOp op) {
  TypedAttr value;
  if (!op.getConstantPaddingValue() ||
      !matchPattern(op.getConstantPaddingValue(), m_Constant(&value)))
    return nullptr;
  Extents cells;
  for (auto [low, high] :
       llvm::zip_equal(op.getStaticLow(), op.getStaticHigh()))
    cells.append({low, high});
  return b.pad(op.getSource(), cells,
               b.constant(DenseElementsAttr::get(
                   RankedTensorType::get(1, value.getType()), value)));
}

/// Returns the elements of the result in order, in any shape.
static Value convertToOne(TosaBuilder &b, Operation *op) {
  Value x = op->getNumOperands() ? op->getOperand(0) : Value();
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  auto getInts = [&] { return *getConstantInts(op->getOperand(1)); };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case<ConstantOp, arith::ConstantOp>(
          [&](auto constant) { return b.constant(getConstant(constant)); })
      .Case<ExpandDimsOp, ReshapeOp, SqueezeOp, tensor::CollapseShapeOp,
            tensor::ExpandShapeOp>([&](auto) { return x; })
      .Case([&](TransposeOp) {
        return b.transpose(x, llvm::map_to_vector(getInts(), [&](int64_t axis) {
                             return normalizeAxis(axis, shape.size());
                           }));
      })
      .Case([&](ReverseOp reverse) {
        for (int64_t axis : getNormalizedAxes(reverse.getAxes(), shape.size()))
          x = b.apply<tosa::ReverseOp>(x, {},
                                       {{"axis", b.getI32IntegerAttr(axis)}});
        return x;
      })
      .Case<DepthToSpaceOp, SpaceToDepthOp>(
          [&](auto move) { return moveBlocks(b, op, move.getBlockSize()); })
      .Case([&](SliceOp slice) {
        return getConstant(slice.getBegin()) ? b.slice(x, getInts(), shape)
                                             : nullptr;
      })
      .Case([&](StridedSliceOp slice) {
        return takeRanges(b, x, slice.getRanges());
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        SmallVector<SliceRange> ranges;
        for (auto [begin, size, stride] :
             llvm::zip_equal(slice.getStaticOffsets(), slice.getStaticSizes(),
                             slice.getStaticStrides()))
          ranges.push_back({begin, size, stride});
        return op->getNumOperands() == 1 ? takeRanges(b, x, ranges) : nullptr;
      })
      .Case([&](GatherOp gather) {
        return gather.getBatchDims()
                   ? nullptr
                   : convertGather(b, x, gather.getAxis(), gather.getIndices());
      })
      .Case([&](EmbeddingLookupOp lookup) {
        return convertGather(b, lookup.getTable(), 0, x);
      })
      .Case([&](ConcatenationOp join) {
        return join.getActivation() == Activation::None
                   ? b.concat(join.getInputs(),
                              normalizeAxis(join.getAxis(), shape.size()))
                   : nullptr;
      })
      .Case([&](tensor::ConcatOp join) {
        return b.concat(join.getInputs(), join.getDim());
      })
      .Case([&](PackOp pack) {
        int64_t axis = normalizeAxis(pack.getAxis(), shape.size());
        Extents part(shape);
        part[axis] = 1;
        return b.concat(
            llvm::map_to_vector(pack.getInputs(),
                                [&](Value y) { return b.reshape(y, part); }),
            axis);
      })
      .Case([&](PadOp) { return b.pad(x, getInts(), b.like(x, 0)); })
      .Case([&](PadV2Op pad) { return b.pad(x, getInts(), pad.getValue()); })
      .Case([&](tensor::PadOp pad) { return convertPad(b, pad); })
      .Case([&](TileOp) { return b.tile(x, getInts()); })
      .Case([&](BroadcastToOp) { return b.broadcast(x, shape); })
      .Case([&](FillOp fill) {
        return b.broadcast(b.reshape(fill.getValue(), {}), shape);
      })
      .Default(Value());
}

SmallVector<Value> qopt::convertMovementToTosa(TosaBuilder &b, Operation *op) {
  if (!isa<SplitOp, SplitVOp, UnpackOp>(op)) {
    Value result = convertToOne(b, op);
    if (!result)
      return {};
    return {b.reshape(result, getShape(op->getResult(0)))};
  }

  Value x = op->getOperand(isa<SplitOp>(op));
  auto unpack = dyn_cast<UnpackOp>(op);
  int64_t axis =
      unpack
          ? unpack.getAxis()
          : getConstantInts(op->getOperand(isa<SplitOp>(op) ? 0 : 2))->front();
  axis = normalizeAxis(axis, getShape(x).size());
  SmallVector<Value> parts;
  int64_t start = 0;
  for (Value result : op->getResults()) {
    int64_t size = unpack ? 1 : getShape(result)[axis];
    parts.push_back(
        b.reshape(b.sliceAxis(x, axis, start, size), getShape(result)));
    start += size;
  }
  return parts;
}
