//===- Movement.cpp - Ops that move elements in a fixed pattern -----------===//

#include "Families.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

//===----------------------------------------------------------------------===//
// The same elements in another arrangement
//===----------------------------------------------------------------------===//

static Lowered lowerTranspose(TransposeOp op, TransposeOp::Adaptor adaptor,
                              TensorBuilder &b) {
  FailureOr<Shape> order = requireInts(op, op.getPermutation());
  if (failed(order))
    return failure();
  for (int64_t &axis : *order)
    axis = normalizeAxis(axis, getRank(op));
  return b.transpose(adaptor.getInput(), *order);
}

static Lowered lowerReverse(ReverseOp op, ReverseOp::Adaptor adaptor,
                            TensorBuilder &b) {
  FailureOr<Shape> axes = requireAxes(op, op.getAxes(), getRank(op));
  if (failed(axes))
    return failure();
  Shape offsets(getRank(op), 0), strides(getRank(op), 1);
  for (int64_t axis : *axes) {
    offsets[axis] = getShape(op)[axis] - 1;
    strides[axis] = -1;
  }
  return b.slice(adaptor.getInput(), offsets, getShape(op), strides);
}

/// Both ops swap the rows of a block with the blocks of a row.
static Value swapBlocks(TensorBuilder &b, Value image, int64_t rows,
                        int64_t first, int64_t second) {
  return b.transpose(
      b.reshape(image, {getShape(image)[0] * rows, first, second, -1}),
      {0, 2, 1, 3});
}

static Lowered lowerSpaceToDepth(SpaceToDepthOp op,
                                 SpaceToDepthOp::Adaptor adaptor,
                                 TensorBuilder &b) {
  return swapBlocks(b, adaptor.getInput(), getShape(op)[1], op.getBlockSize(),
                    getShape(op)[2]);
}

static Lowered lowerDepthToSpace(DepthToSpaceOp op,
                                 DepthToSpaceOp::Adaptor adaptor,
                                 TensorBuilder &b) {
  ArrayRef<int64_t> in = getShape(op.getInput());
  return swapBlocks(b, adaptor.getInput(), in[1], in[2], op.getBlockSize());
}

namespace {
/// The cells before and after each axis.
struct Border {
  Shape low, high;

  /// Reads `[n, 2]` amounts for the axes from `first` on.
  static FailureOr<Border> get(Operation *op, Value amounts,
                               int64_t first = 0) {
    FailureOr<Shape> pairs = requireInts(op, amounts);
    if (failed(pairs))
      return failure();
    int64_t rank = getRank(op->getResult(0));
    Border border{Shape(rank, 0), Shape(rank, 0)};
    for (size_t i = 0; i < pairs->size() / 2; ++i) {
      border.low[first + i] = (*pairs)[2 * i];
      border.high[first + i] = (*pairs)[2 * i + 1];
    }
    return border;
  }
};

/// A tensor `[batch, count0, block0, count1, block1, ..., rest]`, and the
/// permutation that makes it `[block0, block1, ..., batch, count0, ..., rest]`.
struct Blocks {
  Blocks(int64_t batch, ArrayRef<int64_t> batched, ArrayRef<int64_t> block)
      : shape({batch}) {
    int64_t count = block.size();
    for (int64_t axis : llvm::seq(count)) {
      shape.append({batched[axis + 1], block[axis]});
      order.push_back(2 * axis + 2);
    }
    shape.push_back(ShapedType::getNumElements(batched.drop_front(count + 1)));
    order.push_back(0);
    for (int64_t axis : llvm::seq(count + 1))
      order.push_back(2 * axis + 1);
  }

  Shape shape, order;
};
} // namespace

static Lowered lowerSpaceToBatch(SpaceToBatchNdOp op,
                                 SpaceToBatchNdOp::Adaptor adaptor,
                                 TensorBuilder &b) {
  FailureOr<Shape> block = requireInts(op, op.getBlockShape());
  FailureOr<Border> border = Border::get(op, op.getPaddings(), 1);
  if (failed(block) || failed(border))
    return failure();
  Blocks blocks(getShape(op.getInput())[0], getShape(op), *block);
  Value padded = b.pad(adaptor.getInput(), border->low, border->high, 0);
  return b.transpose(b.reshape(padded, blocks.shape), blocks.order);
}

static Lowered lowerBatchToSpace(BatchToSpaceNdOp op,
                                 BatchToSpaceNdOp::Adaptor adaptor,
                                 TensorBuilder &b) {
  FailureOr<Shape> block = requireInts(op, op.getBlockShape());
  FailureOr<Border> crops = Border::get(op, op.getCrops(), 1);
  if (failed(block) || failed(crops))
    return failure();
  Blocks blocks(getShape(op)[0], getShape(op.getInput()), *block);
  Value split = b.reshape(adaptor.getInput(),
                          applyPermutation(blocks.shape, blocks.order));
  Value joined = b.transpose(split, invertPermutationVector(blocks.order));
  Shape whole(getShape(op));
  for (auto [extent, low, high] : llvm::zip(whole, crops->low, crops->high))
    extent += low + high;
  return b.slice(b.reshape(joined, whole), crops->low, getShape(op));
}

static Lowered lowerBitcast(BitcastOp op, BitcastOp::Adaptor adaptor,
                            TensorBuilder &b) {
  Value input = adaptor.getInput();
  Type type = op.getType().getElementType();
  int64_t from = getElementTypeOrSelf(input).getIntOrFloatBitWidth();
  int64_t to = type.getIntOrFloatBitWidth();
  auto toBits = [&](Expr element) {
    return element.bitcast(b.getIntegerType(from));
  };
  if (from >= to) {
    TensorBuilder::Access whole{b.reshape(input, -1), {b.loop(0)}};
    return b.generic({getCount(input), from / to}, whole, [&](Exprs x) {
      return (toBits(x[0]) >> (b.position(1) * to).toInt(from))
          .toInt(to)
          .bitcast(type);
    });
  }
  Value words =
      b.reduce(input, getRank(input) - 1, Reduction::Or, [&](Exprs x) {
        return (toBits(x[0]).toInt(to) & llvm::maxUIntN(from))
               << (b.position(getRank(input)) * from).toInt(to);
      });
  return b.map(words, [&](Exprs x) { return x[0].bitcast(type); });
}

//===----------------------------------------------------------------------===//
// Some of the elements
//===----------------------------------------------------------------------===//

static Lowered lowerStridedSlice(StridedSliceOp op,
                                 StridedSliceOp::Adaptor adaptor,
                                 TensorBuilder &b) {
  for (Value operand : op->getOperands().drop_front())
    if (failed(requireInts(op, operand)))
      return failure();
  Shape offsets, sizes, strides;
  for (SliceRange range : op.getRanges()) {
    offsets.push_back(range.begin);
    sizes.push_back(range.size);
    strides.push_back(range.stride);
  }
  return b.slice(adaptor.getInput(), offsets, sizes, strides);
}

/// Cuts `input` into the results of `op`, which may lack the axis.
static Lowered split(TensorBuilder &b, Operation *op, Value input,
                     int64_t axis) {
  SmallVector<Value> parts;
  int64_t offset = 0;
  for (Value result : op->getResults()) {
    int64_t size =
        getRank(result) < getRank(input) ? 1 : getShape(result)[axis];
    parts.push_back(b.sliceAxis(input, axis, offset, size));
    offset += size;
  }
  return parts;
}

template <typename OpT>
static Lowered lowerSplit(OpT op, typename OpT::Adaptor adaptor,
                          TensorBuilder &b) {
  FailureOr<Shape> axis = requireAxes(op, op.getAxis(), getRank(op.getInput()));
  if (failed(axis))
    return failure();
  return split(b, op, adaptor.getInput(), axis->front());
}

static Lowered lowerUnpack(UnpackOp op, UnpackOp::Adaptor adaptor,
                           TensorBuilder &b) {
  return split(b, op, adaptor.getInput(),
               normalizeAxis(op.getAxis(), getRank(op.getInput())));
}

//===----------------------------------------------------------------------===//
// More elements
//===----------------------------------------------------------------------===//

static Lowered lowerFill(FillOp op, FillOp::Adaptor adaptor, TensorBuilder &b) {
  return b.fill(getShape(op), b.extractOnly(adaptor.getValue()));
}

static Lowered lowerConcatenation(ConcatenationOp op,
                                  ConcatenationOp::Adaptor adaptor,
                                  TensorBuilder &b) {
  int64_t axis = normalizeAxis(op.getAxis(), getRank(op));
  return activate(b, b.concat(adaptor.getInputs(), axis), op);
}

static Lowered lowerPack(PackOp op, PackOp::Adaptor adaptor, TensorBuilder &b) {
  int64_t axis = normalizeAxis(op.getAxis(), getRank(op));
  Shape shape(getShape(op));
  shape[axis] = 1;
  return b.concat(
      llvm::map_to_vector(adaptor.getInputs(),
                          [&](Value input) { return b.reshape(input, shape); }),
      axis);
}

static Lowered lowerPad(Operation *op, ValueRange operands, TensorBuilder &b) {
  FailureOr<Border> border = Border::get(op, op->getOperand(1));
  if (failed(border))
    return failure();
  if (isa<PadOp>(op))
    return b.pad(operands[0], border->low, border->high, 0);
  return b.pad(operands[0], border->low, border->high,
               b.extractOnly(operands[2]));
}

static Lowered lowerMirrorPad(MirrorPadOp op, MirrorPadOp::Adaptor adaptor,
                              TensorBuilder &b) {
  FailureOr<Border> border = Border::get(op, op.getPaddings());
  if (failed(border))
    return failure();
  int64_t edge = op.getMode() == MirrorMode::Symmetric;
  SmallVector<SmallVector<int32_t>> positions(getRank(op));
  for (auto [axis, extent] : llvm::enumerate(getShape(op.getInput()))) {
    int64_t last = extent - 1;
    for (int64_t i = -border->low[axis]; i <= last + border->high[axis]; ++i) {
      int64_t source = i < 0 ? -i - edge : i > last ? 2 * last - i + edge : i;
      positions[axis].push_back(std::clamp<int64_t>(source, 0, last));
    }
  }
  return b.take(adaptor.getInput(), positions);
}

static Lowered lowerTile(TileOp op, TileOp::Adaptor adaptor, TensorBuilder &b) {
  Shape shape;
  TensorBuilder::Access source{adaptor.getInput(), {}};
  for (auto [in, out] : llvm::zip(getShape(op.getInput()), getShape(op))) {
    if (in != out)
      shape.push_back(out / in);
    source.indices.push_back(b.loop(shape.size()));
    shape.push_back(in);
  }
  return b.generic(shape, source, [](Exprs x) { return x[0]; });
}

static Lowered lowerBroadcastTo(BroadcastToOp op,
                                BroadcastToOp::Adaptor adaptor,
                                TensorBuilder &b) {
  return b.broadcast(adaptor.getInput(), getShape(op));
}

static Lowered lowerDilate(DilateOp op, DilateOp::Adaptor adaptor,
                           TensorBuilder &b) {
  FailureOr<Shape> dilations = requireInts(op, op.getDilations());
  if (failed(dilations))
    return failure();
  return b.dilate(adaptor.getInput(), *dilations,
                  b.extractOnly(adaptor.getValue()));
}

/// The last operand goes on the diagonal, and the rest is zero or the first.
static Lowered lowerDiagonal(Operation *op, ValueRange operands,
                             TensorBuilder &b) {
  int64_t last = getShape(operands.back()).back() - 1;
  return b.generate(getShape(op->getResult(0)), [&](Exprs at) {
    SmallVector<Expr> along(at.drop_back());
    along.back() = along.back().min(last);
    Expr diagonal = b.extract(operands.back(), along);
    Expr rest =
        isa<MatrixDiagOp>(op) ? diagonal.like(0) : b.extract(operands[0], at);
    return diagonal.where(at.back().eq(at.drop_back().back()), rest);
  });
}

void qopt::addMovementLowerings(Lowerings &lowerings) {
  lowerings.addFor<ReshapeOp, SqueezeOp, ExpandDimsOp>(
      [](Operation *, ValueRange operands, TensorBuilder &) -> Lowered {
        return operands[0];
      });
  lowerings.add(lowerTranspose);
  lowerings.add(lowerReverse);
  lowerings.add(lowerSpaceToDepth);
  lowerings.add(lowerDepthToSpace);
  lowerings.add(lowerSpaceToBatch);
  lowerings.add(lowerBatchToSpace);
  lowerings.add(lowerBitcast);
  lowerings.add(lowerStridedSlice);
  lowerings.add(lowerSplit<SplitOp>);
  lowerings.add(lowerSplit<SplitVOp>);
  lowerings.add(lowerUnpack);
  lowerings.add(lowerFill);
  lowerings.add(lowerConcatenation);
  lowerings.add(lowerPack);
  lowerings.addFor<PadOp, PadV2Op>(lowerPad);
  lowerings.add(lowerMirrorPad);
  lowerings.add(lowerTile);
  lowerings.add(lowerBroadcastTo);
  lowerings.add(lowerDilate);
  lowerings.addFor<MatrixDiagOp, MatrixSetDiagOp>(lowerDiagonal);
}
