//===- ExportMovement.cpp - The nodes for data movement -------------------===//

#include "GraphWriter.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

static Name writeStridedSlice(GraphWriter &w, StridedSliceOp op) {
  Name x = w.read(op.getInput());
  auto slice = [&](const Name &begin, const Name &end) {
    Extents axes =
        llvm::to_vector<6>(llvm::seq(getShape(op.getBegin()).front()));
    return w.add("Slice",
                 {x, begin, end, w.longs(axes), w.readLongs(op.getStrides())});
  };
  if (op.getEllipsisMask() || op.getNewAxisMask() || op.getOffset())
    return w.refuse(" with an ellipsis, new axes or offsets");
  if (!(op.getBeginMask() | op.getEndMask() | op.getShrinkAxisMask()))
    return slice(w.readLongs(op.getBegin()), w.readLongs(op.getEnd()));
  if (!llvm::all_of(op->getOperands().drop_front(), getConstant))
    return w.refuse(" with masks and computed bounds");

  Extents begins = *getConstantInts(op.getBegin()), dropped;
  Extents ends = *getConstantInts(op.getEnd());
  for (auto [i, begin, end, stride] :
       llvm::enumerate(begins, ends, *getConstantInts(op.getStrides()))) {
    int64_t far = stride > 0 ? INT64_MAX : INT64_MIN;
    bool isDropped = op.getShrinkAxisMask() >> i & 1;
    if (op.getBeginMask() >> i & 1)
      begin = stride > 0 || isDropped ? 0 : -1;
    if (op.getEndMask() >> i & 1)
      end = far;
    if (isDropped) {
      end =
          begin == (stride > 0 ? -1 : 0) ? far : begin + (stride > 0 ? 1 : -1);
      dropped.push_back(i);
    }
  }
  x = slice(w.longs(begins), w.longs(ends));
  return dropped.empty() ? x : w.add("Squeeze", {x, w.longs(dropped)});
}

static Name writeSlice(GraphWriter &w, SliceOp op) {
  Name begin = w.readLongs(op.getBegin()), size = w.readLongs(op.getSize());
  Name end = w.add("Where", {w.add("Less", {size, w.longs(0)}),
                             w.longs(INT64_MAX), w.add("Add", {begin, size})});
  return w.add("Slice", {w.read(op.getInput()), begin, end});
}

static Name writePad(GraphWriter &w, Operation *op) {
  auto mirror = dyn_cast<MirrorPadOp>(op);
  if (mirror && mirror.getMode() != MirrorMode::Reflect)
    return w.refuse(" that repeats the edge");
  Names inputs{
      w.read(op->getOperand(0)),
      w.add("Reshape",
            {w.add("Transpose", w.readLongs(op->getOperand(1))), w.longs(-1)})};
  if (isa<PadV2Op>(op))
    inputs.push_back(w.add("Squeeze", w.read(op->getOperand(2))));
  return w.add("Pad", inputs, {{"mode", mirror ? "reflect" : "constant"}});
}

/// Loops store their rows in this way.
static Name writeUpdate(GraphWriter &w, DynamicUpdateSliceOp op) {
  ArrayRef<int64_t> update = getShape(op.getUpdate());
  if (update.empty() || update.front() != 1 ||
      update.drop_front() != getShape(op).drop_front())
    return w.refuse(" of other than one row");
  Name row =
      w.add("Slice", {w.readLongs(op.getStart()), w.longs(0), w.longs(1)});
  return w.add("ScatterND",
               {w.read(op.getInput()), w.add("Unsqueeze", {row, w.longs(0)}),
                w.read(op.getUpdate())});
}

std::optional<Name> onnx::writeMovement(GraphWriter &w, Operation *op) {
  auto x = [&](unsigned index = 0) { return w.read(op->getOperand(index)); };
  auto withList = [&](StringRef type) {
    return [&, type](auto) {
      return w.add(type, {x(), w.readLongList(op->getOperand(1))});
    };
  };
  return llvm::TypeSwitch<Operation *, std::optional<Name>>(op)
      .Case([&](ShapeOp op) {
        return w.fromLongs(w.add("Shape", w.readStored(op.getInput())), op);
      })
      .Case([&](FillOp op) {
        return w.add("Expand",
                     {w.add("Squeeze", x(1)), w.readLongs(op.getShape())});
      })
      .Case<BroadcastToOp>(withList("Expand"))
      .Case<ExpandDimsOp>(withList("Unsqueeze"))
      .Case<ReshapeOp>(withList("Reshape"))
      .Case<TileOp>(withList("Tile"))
      .Case([&](SqueezeOp op) {
        return op.getAxes().empty()
                   ? w.add("Squeeze", x())
                   : w.add("Squeeze", {x(), w.longs(op.getAxes())});
      })
      .Case([&](TransposeOp op) {
        std::optional<Extents> order = getConstantInts(op.getPermutation());
        if (!order)
          return w.refuse(" by a computed permutation");
        for (int64_t &axis : *order)
          axis = normalizeAxis(axis, order->size());
        return w.add("Transpose", x(), {{"perm", *order}});
      })
      .Case([&](ReverseOp op) {
        size_t count = op.getAxes().getType().getNumElements();
        Name back = w.longs(Extents(count, -1));
        return w.add("Slice", {x(), back, w.longs(Extents(count, INT64_MIN)),
                               w.readLongList(op.getAxes()), back});
      })
      .Case([&](ReverseSequenceOp op) {
        if (op.getSeqDim() + op.getBatchDim() != 1 ||
            op.getSeqDim() * op.getBatchDim())
          return w.refuse(" beyond the first two axes");
        return w.add(
            "ReverseSequence", {x(), w.readLongs(op.getLengths())},
            {{"time_axis", op.getSeqDim()}, {"batch_axis", op.getBatchDim()}});
      })
      .Case([&](SliceOp op) { return writeSlice(w, op); })
      .Case([&](StridedSliceOp op) { return writeStridedSlice(w, op); })
      .Case([&](GatherOp op) {
        if (op.getBatchDims())
          return w.refuse(" with batch_dims");
        return w.add("Gather", {x(), w.readLongs(op.getIndices())},
                     {{"axis", op.getAxis()}});
      })
      .Case([&](GatherNdOp op) {
        return w.add("GatherND", {x(), w.readLongs(op.getIndices())});
      })
      .Case([&](EmbeddingLookupOp op) {
        return w.add(
            "Gather",
            {w.readParameters(op.getIndices(), op.getTable(), {}).front(),
             w.readLongs(op.getIndices())});
      })
      .Case([&](ConcatenationOp op) {
        return w.add("Concat", w.read(op.getInputs()),
                     {{"axis", op.getAxis()}});
      })
      .Case([&](PackOp op) {
        Names parts = w.read(op.getInputs());
        for (Name &part : parts)
          part = w.add("Unsqueeze", {part, w.longs(op.getAxis())});
        return w.add("Concat", parts, {{"axis", op.getAxis()}});
      })
      .Case<MirrorPadOp, PadOp, PadV2Op>([&](auto) { return writePad(w, op); })
      .Case([&](DynamicUpdateSliceOp op) { return writeUpdate(w, op); })
      .Default(std::nullopt);
}
