//===- SelectionShapes.cpp - Ops that select or place elements ------------===//

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "ShapeRules.h"

#include "qopt/Support/Limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

LogicalResult SliceOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(getInput());
  if (failed(requireShape(*this, getBegin(), "a start", std::ssize(input))) ||
      failed(requireShape(*this, getSize(), "sizes", std::ssize(input))))
    return failure();
  std::optional<Extents> begin = getConstantInts(getBegin());
  std::optional<Extents> sizes = getConstantInts(getSize());
  if (!sizes)
    return success();
  for (auto [axis, size] : llvm::enumerate(*sizes)) {
    int64_t start = begin ? (*begin)[axis] : 0;
    int64_t room = addExtents(input[axis], -start);
    if (start < 0 || (isKnown(room) && (room < 0 || size > room)))
      return emitOpError() << "reaches outside " << describe(input)
                           << " along axis " << axis;
    if (size == -1)
      size = begin ? room : kDynamic;
  }
  shapes.push_back(*sizes);
  return success();
}

/// Returns what `start:stop:stride` takes of `extent` elements. A bound without
/// a value is open.
static SliceRange resolveRange(std::optional<int64_t> start,
                               std::optional<int64_t> stop, int64_t stride,
                               int64_t extent, bool stopIsOffset) {
  if (!isKnown(extent))
    return {0, kDynamic, stride};
  int64_t low = stride > 0 ? 0 : -1, high = extent + low;
  auto resolve = [&](int64_t index) {
    return std::clamp(normalizeAxis(index, extent), low, high);
  };
  int64_t first = start ? resolve(*start) : stride > 0 ? low : high;
  int64_t last = stride > 0 ? high : low;
  if (stop)
    last = stopIsOffset ? std::clamp(first + *stop, low, high) : resolve(*stop);
  int64_t size = llvm::divideCeilSigned(last - first, stride);
  return size > 0 ? SliceRange{first, size, stride} : SliceRange{0, 0, stride};
}

/// Finds the range along each axis of the input, and the shape of the result.
static LogicalResult resolveSlice(StridedSliceOp op, const Extents &begin,
                                  const Extents &end, const Extents &strides,
                                  SmallVectorImpl<SliceRange> &ranges,
                                  Extents &shape) {
  ArrayRef<int64_t> input = getShape(op.getInput());
  int64_t count = begin.size();
  uint64_t entries = llvm::maskTrailingOnes<uint64_t>(count);
  uint64_t ellipses = op.getEllipsisMask() & entries;
  uint64_t newAxes = op.getNewAxisMask() & entries & ~ellipses;
  int64_t unlisted =
      std::ssize(input) - count + llvm::popcount(ellipses | newAxes);
  if (llvm::popcount(ellipses) > 1 || unlisted < 0)
    return op.emitOpError("has more entries than the input has axes, or more "
                          "than one ellipsis");

  auto takeUnlisted = [&] {
    for (; unlisted > 0; --unlisted) {
      shape.push_back(input[ranges.size()]);
      ranges.push_back({0, shape.back(), 1});
    }
  };
  for (int64_t i = 0; i < count; ++i) {
    auto isSet = [&](uint64_t mask) { return mask >> i & 1; };
    if (isSet(ellipses)) {
      takeUnlisted();
      continue;
    }
    if (isSet(newAxes)) {
      shape.push_back(1);
      continue;
    }
    if (strides[i] == 0)
      return op.emitOpError("has a stride of zero");
    int64_t extent = input[ranges.size()];
    std::optional<int64_t> start, stop;
    if (!isSet(op.getBeginMask()))
      start = begin[i];
    if (!isSet(op.getEndMask()))
      stop = end[i];
    if (!isSet(op.getShrinkAxisMask())) {
      ranges.push_back(
          resolveRange(start, stop, strides[i], extent, op.getOffset()));
      shape.push_back(ranges.back().size);
      continue;
    }
    int64_t index = start.value_or(0);
    if (isKnown(extent) && (index < -extent || index >= extent))
      return op.emitOpError()
             << "takes element " << index << " of only " << extent;
    ranges.push_back(
        {isKnown(extent) ? normalizeAxis(index, extent) : 0, 1, 1});
  }
  takeUnlisted();
  return success();
}

LogicalResult StridedSliceOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getBegin(), "a start", 1)) ||
      failed(requireShape(*this, getEnd(), "an end", getShape(getBegin()))) ||
      failed(
          requireShape(*this, getStrides(), "strides", getShape(getBegin()))))
    return failure();
  if (getShape(getBegin()).front() > 2 * kMaxRank)
    return emitOpError("has more entries than any tensor has axes");
  std::optional<Extents> begin = getConstantInts(getBegin());
  std::optional<Extents> end = getConstantInts(getEnd());
  std::optional<Extents> strides = getConstantInts(getStrides());
  if (!begin || !end || !strides)
    return success();
  SmallVector<SliceRange> ranges;
  return resolveSlice(*this, *begin, *end, *strides, ranges,
                      shapes.emplace_back());
}

SmallVector<SliceRange> StridedSliceOp::getRanges() {
  SmallVector<SliceRange> ranges;
  Extents shape;
  (void)resolveSlice(*this, *getConstantInts(getBegin()),
                     *getConstantInts(getEnd()), *getConstantInts(getStrides()),
                     ranges, shape);
  return ranges;
}

LogicalResult DynamicUpdateSliceOp::inferShapes(ResultShapes &shapes) {
  Extents &shape = shapes.emplace_back(getShape(getInput()));
  if (failed(requireRank(*this, getUpdate(), "an update", shape.size())) ||
      failed(requireShape(*this, getStart(), "a start", std::ssize(shape))))
    return failure();
  for (auto [extent, update] : llvm::zip(shape, getShape(getUpdate())))
    if (isKnown(extent) && update > extent)
      return emitOpError() << "cannot fit " << describe(getShape(getUpdate()))
                           << " in " << describe(shape);
  return success();
}

//===----------------------------------------------------------------------===//
// Gathers and scatters
//===----------------------------------------------------------------------===//

LogicalResult GatherOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(getInput());
  ArrayRef<int64_t> indices = getShape(getIndices());
  int64_t axis = getAxis();
  if (failed(resolveAxis(*this, axis, input.size())))
    return failure();
  int64_t batch = normalizeAxis(getBatchDims(), indices.size());
  if (batch < 0 || batch > axis || batch > std::ssize(indices) ||
      failed(verifyCompatibleShape(input.take_front(batch),
                                   indices.take_front(batch))))
    return emitOpError() << "cannot share " << getBatchDims() << " axes of "
                         << describe(input) << " and " << describe(indices);
  if (input[axis] == 0 && multiplyExtents(indices) > 0)
    return emitOpError("gathers from an empty axis");
  Extents &shape = shapes.emplace_back(input.take_front(axis));
  llvm::append_range(shape, indices.drop_front(batch));
  llvm::append_range(shape, input.drop_front(axis + 1));
  return success();
}

/// Returns the shape of the slices that `indices` address in `shape`.
static FailureOr<Extents> getSlicesShape(Operation *op, Value indices,
                                         ArrayRef<int64_t> shape) {
  if (failed(requireRank(op, indices, "indices", 1, kMaxRank)))
    return failure();
  Extents slices(getShape(indices));
  int64_t depth = slices.pop_back_val();
  if (!isKnown(depth) || depth > std::ssize(shape))
    return op->emitOpError() << "cannot address " << describe(shape)
                             << " by indices " << describe(getShape(indices));
  llvm::append_range(slices, shape.drop_front(depth));
  return slices;
}

LogicalResult GatherNdOp::inferShapes(ResultShapes &shapes) {
  FailureOr<Extents> shape =
      getSlicesShape(*this, getIndices(), getShape(getInput()));
  if (succeeded(shape))
    shapes.push_back(*shape);
  return shape;
}

LogicalResult EmbeddingLookupOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getIndices(), "indices", 1)) ||
      failed(requireRank(*this, getTable(), "a table", 1, kMaxRank)))
    return failure();
  Type table = getElementTypeOrSelf(getTable());
  Type result = getType().getElementType();
  if (!(isQuantized(getTable()) && result.isF32()) &&
      (getStorageType(table) != getStorageType(result) ||
       isQuantized(getTable()) != isQuantized(getResult()) ||
       isa<quant::UniformQuantizedPerAxisType>(table)))
    return emitOpError() << "cannot give " << result << " from a table of "
                         << table;
  shapes.emplace_back(getShape(getTable())).front() =
      getShape(getIndices()).front();
  return success();
}

LogicalResult ScatterNdOp::inferShapes(ResultShapes &shapes) {
  if (failed(inferListedShape(*this, getShape(), shapes)))
    return failure();
  if (shapes.empty())
    return success();
  FailureOr<Extents> slices =
      getSlicesShape(*this, getIndices(), shapes.front());
  if (failed(slices))
    return failure();
  return requireShape(*this, getUpdates(), "updates", *slices);
}

LogicalResult SparseToDenseOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getIndices(), "indices", 0, 2)) ||
      failed(requireCount(*this, getDefaultValue(), "a default")) ||
      failed(inferListedShape(*this, getShape(), shapes)))
    return failure();
  ArrayRef<int64_t> indices = qopt::getShape(getIndices());
  if (getRank(getValues()) > 0 &&
      failed(requireShape(*this, getValues(), "values",
                          indices.empty() ? 1 : indices.front())))
    return failure();
  return requireShape(*this, getShape(), "a list of extents",
                      indices.size() == 2 ? indices.back() : 1);
}

LogicalResult MatrixSetDiagOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireRank(*this, getInput(), "an input", 2, kMaxRank)))
    return failure();
  Extents diagonal = shapes.emplace_back(getShape(getInput()));
  // A dynamic extent is less than any other.
  int64_t columns = diagonal.pop_back_val();
  diagonal.back() = std::min(diagonal.back(), columns);
  return requireShape(*this, getDiagonal(), "a diagonal", diagonal);
}

//===----------------------------------------------------------------------===//
// Splits
//===----------------------------------------------------------------------===//

LogicalResult SplitOp::inferShapes(ResultShapes &shapes) {
  Extents shape(getShape(getInput()));
  std::optional<int64_t> axis;
  if (failed(resolveAxis(*this, getAxis(), shape.size(), axis)))
    return failure();
  if (!axis)
    return success();
  FailureOr<int64_t> part = divideExtent(*this, shape[*axis], getNumResults());
  if (failed(part))
    return failure();
  shape[*axis] = *part;
  shapes.assign(getNumResults(), shape);
  return success();
}

LogicalResult SplitVOp::inferShapes(ResultShapes &shapes) {
  ArrayRef<int64_t> input = getShape(getInput());
  std::optional<int64_t> axis;
  if (failed(resolveAxis(*this, getAxis(), input.size(), axis)) ||
      failed(requireShape(*this, getSizes(), "sizes", getNumResults())))
    return failure();
  std::optional<Extents> sizes = getConstantInts(getSizes());
  if (!axis || !sizes)
    return success();
  int64_t rest = addExtents(input[*axis], -llvm::sum_of(*sizes));
  if (int64_t *open = llvm::find(*sizes, -1); open != sizes->end())
    *open = addExtents(rest, -1);
  else if (!agree(rest, 0))
    return emitOpError() << "cannot split " << input[*axis] << " elements into "
                         << describe(*sizes);
  for (int64_t size : *sizes)
    shapes.emplace_back(input)[*axis] = size;
  return success();
}

LogicalResult UnpackOp::inferShapes(ResultShapes &shapes) {
  Extents shape(getShape(getInput()));
  int64_t axis = getAxis();
  if (failed(resolveAxis(*this, axis, shape.size())))
    return failure();
  if (!agree(shape[axis], getNumResults()))
    return emitOpError() << "has " << getNumResults() << " results, but needs "
                         << shape[axis];
  shape.erase(shape.begin() + axis);
  shapes.assign(getNumResults(), shape);
  return success();
}
