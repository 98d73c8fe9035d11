//===- Fold.cpp - Ops on constants, and ops that do nothing ---------------===//

// One folder serves the whole dialect, which spares each op the code for one.
// It leaves quantize, dequantize and fake_quant alone: even on constants they
// tell the quantizer what training chose.

#include "HostTensor.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Support/Sort.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;

/// How many more elements than its operands a folded result may have.
static constexpr int64_t kMaxGrowth = 1 << 20;

static RankedTensorType getStorage(Value value) {
  RankedTensorType type = getTensorType(value);
  return type.clone(getStorageType(type.getElementType()));
}

static HostTensor read(Value constant) {
  return HostTensor(getConstant(constant));
}

static DenseElementsAttr makeInts(Value result, ArrayRef<int64_t> values) {
  HostTensor tensor(getShape(result), getElementTypeOrSelf(result));
  for (auto [i, value] : llvm::enumerate(values))
    tensor.set(i, {.integer = value});
  return tensor.toAttribute();
}

/// Returns whether `op` holds elements of its operands, in their qparam.
static bool keepsQParam(Operation *op) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  auto isAlike = [&](Value value) {
    return !isQuantized(value) || getElementTypeOrSelf(value) == type;
  };
  return llvm::all_of(op->getOperands(), isAlike) &&
         llvm::all_of(op->getResults(), isAlike) &&
         getFusedKindOf(op) == FusedKind::None;
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

static HostTensor slice(Value constant, ArrayRef<SliceRange> ranges) {
  HostTensor input = read(constant);
  Extents sizes, strides = input.getStrides();
  int64_t offset = 0;
  for (auto [range, stride] : llvm::zip_equal(ranges, strides)) {
    sizes.push_back(range.size);
    offset += range.begin * stride;
    stride *= range.stride;
  }
  return input.view(sizes, strides, offset);
}

static HostTensor fold(SliceOp op) {
  SmallVector<SliceRange> ranges;
  Extents starts = *getConstantInts(op.getBegin());
  for (auto [begin, size] : llvm::zip_equal(starts, getShape(op)))
    ranges.push_back({begin, size, 1});
  return slice(op.getInput(), ranges);
}

static HostTensor fold(StridedSliceOp op) {
  return slice(op.getInput(), op.getRanges());
}

static HostTensor fold(ReverseOp op) {
  SmallVector<SliceRange> ranges;
  for (int64_t extent : getShape(op))
    ranges.push_back({0, extent, 1});
  for (int64_t axis : getNormalizedAxes(op.getAxes(), ranges.size()))
    ranges[axis] = {ranges[axis].size - 1, ranges[axis].size, -1};
  return slice(op.getInput(), ranges);
}

static HostTensor fold(TransposeOp op) {
  HostTensor input = read(op.getInput());
  Extents axes = *getConstantInts(op.getPermutation()), strides;
  for (int64_t axis : axes)
    strides.push_back(input.getStrides()[normalizeAxis(axis, axes.size())]);
  return input.view(getShape(op), strides);
}

static HostTensor fold(BroadcastToOp op) {
  return read(op.getInput()).broadcast(getShape(op));
}

static HostTensor fold(TileOp op) {
  HostTensor input = read(op.getInput());
  Extents multiples = *getConstantInts(op.getMultiples()), extents, strides;
  for (auto [count, extent, stride] :
       llvm::zip_equal(multiples, input.getShape(), input.getStrides())) {
    extents.append({count, extent});
    strides.append({0, stride});
  }
  return input.view(extents, strides);
}

static HostTensor fold(GatherOp op) {
  HostTensor input = read(op.getInput()), indices = read(op.getIndices());
  ArrayRef<int64_t> shape = input.getShape();
  int64_t axis = normalizeAxis(op.getAxis(), shape.size());
  int64_t batches = multiplyExtents(shape.take_front(
      normalizeAxis(op.getBatchDims(), indices.getShape().size())));
  int64_t rows = multiplyExtents(shape.take_front(axis));
  int64_t picks = indices.size() / batches, run = input.getStrides()[axis];
  HostTensor result(getShape(op), getStorage(op).getElementType());
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < picks; ++i) {
      int64_t index = indices.get(row / (rows / batches) * picks + i).integer;
      index = std::clamp<int64_t>(index, 0, shape[axis] - 1);
      result.copy((row * picks + i) * run, input,
                  (row * shape[axis] + index) * run, run);
    }
  return result;
}

static HostTensor join(Operation *op, int64_t axis) {
  RankedTensorType type = getStorage(op->getResult(0));
  HostTensor result(type.getShape(), type.getElementType());
  int64_t rows = multiplyExtents(
      type.getShape().take_front(normalizeAxis(axis, type.getRank())));
  int64_t column = 0;
  for (Value operand : op->getOperands()) {
    HostTensor part = read(operand);
    int64_t run = part.size() / rows;
    for (int64_t row = 0; row < rows; ++row)
      result.copy(row * (result.size() / rows) + column, part, row * run, run);
    column += run;
  }
  return result;
}
static HostTensor fold(ConcatenationOp op) { return join(op, op.getAxis()); }
static HostTensor fold(PackOp op) { return join(op, op.getAxis()); }

static void split(Operation *op, Value constant, int64_t axis,
                  SmallVectorImpl<OpFoldResult> &results) {
  HostTensor input = read(constant);
  int64_t rows = multiplyExtents(
      input.getShape().take_front(normalizeAxis(axis, getRank(constant))));
  int64_t column = 0;
  for (Value part : op->getResults()) {
    int64_t run = getTensorType(part).getNumElements() / rows;
    results.push_back(input.view({rows, run}, {input.size() / rows, 1}, column)
                          .toAttribute()
                          .reshape(getStorage(part)));
    column += run;
  }
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static HostTensor fold(RangeOp op) {
  Scalar value = read(op.getStart()).get(0), delta = read(op.getDelta()).get(0);
  HostTensor result(getShape(op), getElementTypeOrSelf(op.getType()));
  for (int64_t i = 0; i < result.size(); ++i) {
    result.set(i, value);
    value = {float(value.real + delta.real),
             int64_t(uint64_t(value.integer) + delta.integer)};
  }
  return result;
}

/// Folds a reduction of `f32`, `i32` or `i64`, as shape arithmetic has them.
template <typename Combine>
static Attribute reduce(Operation *op, Combine combine) {
  Value result = op->getResult(0);
  HostTensor input = read(op->getOperand(0));
  if (!isTensorOf(result.getType(), ElementKinds::Bias) || input.size() == 0)
    return nullptr;

  // Move the reduced axes to the end.
  int64_t rank = input.getShape().size();
  Extents reduced = getNormalizedAxes(op->getOperand(1), rank);
  auto order = llvm::to_vector(llvm::seq(rank));
  sortByKey(order,
            [&](int64_t axis) { return llvm::is_contained(reduced, axis); });
  input = input.view(applyPermutation(input.getShape(), order),
                     applyPermutation(ArrayRef(input.getStrides()), order));

  HostTensor totals(getShape(result), getElementTypeOrSelf(result));
  int64_t run = input.size() / totals.size();
  for (int64_t i = 0; i < totals.size(); ++i) {
    Scalar total = input.get(i * run);
    for (int64_t j = 1; j < run; ++j) {
      Scalar next = input.get(i * run + j);
      total = {combine(total.real, next.real),
               static_cast<int64_t>(
                   combine(__int128(total.integer), __int128(next.integer)))};
    }
    if (isa<MeanOp>(op))
      total = {total.real / run, total.integer / run};
    totals.set(i, total);
  }
  return totals.toAttribute();
}

//===----------------------------------------------------------------------===//
// Dispatch
//===----------------------------------------------------------------------===//

/// Folds an op that needs none of its operands' elements, or just one.
static Attribute foldWithoutData(Operation *op) {
  Value result = op->getResult(0);
  if (getTensorType(result).getNumElements() == 0 || isa<ZerosLikeOp>(op))
    return getRealZeros(getTensorType(result));
  ArrayRef<int64_t> input = getShape(op->getOperand(0));
  if (isa<RankOp>(op))
    return makeInts(result, std::ssize(input));
  if (isa<ShapeOp>(op) && !ShapedType::isDynamicShape(input))
    return makeInts(result, input);
  DenseElementsAttr source = getConstant(op->getOperand(isa<FillOp>(op)));
  if (isa<ExpandDimsOp, FillOp, ReshapeOp, TransposeOp>(op) && source &&
      source.isSplat() && keepsQParam(op))
    return source.bitcast(getStorage(result).getElementType())
        .resizeSplat(getStorage(result));
  return nullptr;
}

static Attribute foldConstants(Operation *op) {
  Value result = op->getResult(0);
  if (auto elementwise = dyn_cast<ElementwiseOpInterface>(op)) {
    if (isa<FakeQuantOp>(op) || isQuantized(result) ||
        llvm::any_of(op->getOperands(), isQuantized))
      return nullptr;
    return evaluateElementwise(
        elementwise, llvm::map_to_vector(op->getOperands(), getConstant));
  }
  if (!keepsQParam(op))
    return nullptr;
  auto finish = [&](DenseElementsAttr elements) {
    return elements.reshape(
        RankedTensorType::get(getShape(result), elements.getElementType()));
  };
  return llvm::TypeSwitch<Operation *, Attribute>(op)
      .Case<ExpandDimsOp, ReshapeOp, SqueezeOp>(
          [&](auto view) { return finish(getConstant(view.getInput())); })
      .Case<BroadcastToOp, ConcatenationOp, GatherOp, PackOp, RangeOp,
            ReverseOp, SliceOp, StridedSliceOp, TileOp, TransposeOp>(
          [&](auto concrete) { return finish(fold(concrete).toAttribute()); })
      .Case([&](BroadcastArgsOp args) {
        Extents shape = *getConstantInts(args.getLhs());
        (void)broadcastInto(op, shape, *getConstantInts(args.getRhs()));
        return makeInts(result, shape);
      })
      .Case<MeanOp, SumOp>([&](auto) { return reduce(op, std::plus()); })
      .Case([&](ReduceProdOp) { return reduce(op, std::multiplies()); })
      .Case([&](ReduceMaxOp) { return reduce(op, std::ranges::max); })
      .Case([&](ReduceMinOp) { return reduce(op, std::ranges::min); })
      .Default(nullptr);
}

/// Returns the operand that `op` passes on unchanged, if there is one.
static Value foldIdentity(Operation *op) {
  Value input = op->getOperand(0);
  if (input.getType() != op->getResult(0).getType() || !keepsQParam(op))
    return nullptr;
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    std::optional<Extents> axes = getConstantInts(transpose.getPermutation());
    return axes && isIdentityPermutation(*axes) ? input : nullptr;
  }
  bool keepsOrder = isa<BroadcastToOp, CastOp, ConcatenationOp, PadOp,
                        ReshapeOp, SliceOp, SqueezeOp, TileOp>(op);
  return keepsOrder ? input : nullptr;
}

/// Returns whether the results have static shapes, and the ones that follow
/// from the operands.
static bool hasSettledShapes(ShapeRuleOpInterface op) {
  SmallVector<Extents, 1> shapes;
  return succeeded(op.inferShapes(shapes)) && !shapes.empty() &&
         llvm::equal(shapes, op->getResults(), [](auto &shape, Value result) {
           return getTensorType(result).hasStaticShape() &&
                  getShape(result) == ArrayRef(shape);
         });
}

namespace {
struct Folder : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  LogicalResult fold(Operation *op, ArrayRef<Attribute> operands,
                     SmallVectorImpl<OpFoldResult> &results) const override {
    auto shaped = dyn_cast<ShapeRuleOpInterface>(op);
    if (!shaped || op->getNumResults() == 0 || !hasSettledShapes(shaped))
      return failure();
    int64_t growth = getTensorType(op->getResult(0)).getNumElements();
    bool canEvaluate =
        llvm::all_of(op->getOperands(),
                     [&](Value operand) {
                       DenseElementsAttr constant = getConstant(operand);
                       growth -= constant ? constant.size() : 0;
                       // A long splat would have to be expanded.
                       return constant && (!constant.isSplat() ||
                                           constant.size() <= kMaxGrowth);
                     }) &&
        growth <= kMaxGrowth;

    if (isa<SplitOp, SplitVOp, UnpackOp>(op)) {
      Value input = op->getOperand(isa<SplitOp>(op));
      if (!canEvaluate || !keepsQParam(op) || getConstant(input).empty())
        return failure();
      auto unpack = dyn_cast<UnpackOp>(op);
      split(op, input,
            unpack ? unpack.getAxis()
                   : getConstantInts(op->getOperand(isa<SplitOp>(op) ? 0 : 2))
                         ->front(),
            results);
      return success();
    }
    if (op->getNumResults() != 1)
      return failure();

    OpFoldResult result = foldIdentity(op);
    if (!result)
      result = foldWithoutData(op);
    if (!result && canEvaluate)
      result = foldConstants(op);
    if (result)
      results.push_back(result);
    return success(!!result);
  }
};
} // namespace

void QOptDialect::registerFolders() { addInterfaces<Folder>(); }
