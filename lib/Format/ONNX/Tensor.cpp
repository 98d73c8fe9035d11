//===- Tensor.cpp - The shapes and the movement of tensors ----------------===//

#include "Tensor.h"

#include "qopt/Support/Limits.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

static constexpr int64_t kDynamic = ShapedType::kDynamic;

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

bool Tensor::isSingle() const {
  return llvm::all_of(shape(), [](int64_t extent) { return extent == 1; });
}

int64_t Tensor::normalize(int64_t axis) const {
  return builder->require(axis >= -rank() && axis < rank(),
                          "needs axis " + Twine(axis) +
                              " of a tensor of rank " + Twine(rank()))
             ? normalizeAxis(axis, rank())
             : 0;
}

Extents Tensor::axesFrom(int64_t first) const {
  return llvm::to_vector<6>(llvm::seq(std::min(first, rank()), rank()));
}

Dim Tensor::dim(int64_t axis) const {
  axis = normalize(axis);
  if (builder->hasFailed())
    return 1;
  if (shape()[axis] != kDynamic)
    return shape()[axis];
  return Dim(
      builder->make<ShapeOp>(builder->getI32Type(), *this).gather(axis, 0));
}

int64_t Tensor::extent(int64_t axis) const {
  int64_t extent = dim(axis).get();
  return builder->require(extent > 0, "needs a static extent above zero along "
                                      "axis " +
                                          Twine(axis))
             ? extent
             : 1;
}

Dims Tensor::dims(int64_t begin, int64_t end) const {
  Dims extents;
  for (int64_t i = std::max<int64_t>(begin, 0); i < std::min(end, rank()); ++i)
    extents.push_back(dim(i));
  return extents;
}

Dims Tensor::dimsWith(int64_t axis, Dim replacement) const {
  axis = normalize(axis);
  return join({dims(0, axis), replacement, dims(axis + 1)});
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

static DenseElementsAttr requireConstant(Tensor tensor) {
  DenseElementsAttr elements = getConstant(tensor);
  return tensor.getBuilder().require(elements && elements.size() <= kMaxOps,
                                     "needs a constant in place of '" +
                                         getTensorName(tensor) + "'")
             ? elements
             : nullptr;
}

Extents Tensor::toInts() const {
  if (!requireConstant(*this))
    return {};
  return getConstantInts(cast(builder->getI64Type())).value_or(Extents());
}

int64_t Tensor::toInt() const {
  Extents values = toInts();
  return builder->require(values.size() == 1, "needs a single integer")
             ? values.front()
             : 1;
}

SmallVector<float> Tensor::toReals() const {
  if (!requireConstant(*this))
    return {};
  DenseElementsAttr elements = requireConstant(toFloat());
  return elements ? llvm::to_vector(elements.getValues<float>())
                  : SmallVector<float>();
}

/// The largest int64 often stands for "to the end", and must not wrap.
static Tensor saturate(Tensor x) {
  return (x.elementType().isInteger(64) ? clamp(x, INT32_MIN, INT32_MAX) : x)
      .toIndex();
}

Dims Tensor::toDims() const {
  Dims dims;
  for (auto [i, known] : llvm::enumerate(builder->getKnownElements(*this)))
    dims.push_back(known != kDynamic ? Dim(known)
                                     : Dim(saturate(flatten().gather(i, 0))));
  return dims;
}

Dim Tensor::toDim() const { return Dim(saturate(reshape({}))); }

std::optional<float> Tensor::getSingleReal() const {
  DenseElementsAttr elements = getConstant(*this);
  if (!elements || !isFloat() || !isSingle())
    return std::nullopt;
  return *elements.value_begin<float>();
}

Tensor Tensor::cast(Type type) const {
  return type == elementType() ? *this : builder->make<CastOp>(type, *this);
}

Tensor Tensor::toFloat() const { return cast(builder->getF32Type()); }

Tensor Tensor::toIndex() const { return cast(builder->getI32Type()); }

//===----------------------------------------------------------------------===//
// The same elements in another arrangement
//===----------------------------------------------------------------------===//

/// If `x` is a dequantized constant, rearranges its codes, so that a layer can
/// have them as its weights. `findAxis` says where the axis of the scales ends
/// up. Returns null if it ends up nowhere, or if `x` is something else.
static Tensor moveCodes(Tensor x, function_ref<Tensor(Tensor)> move,
                        function_ref<int64_t(int64_t, Tensor)> findAxis) {
  auto dequantize = x.getDefiningOp<DequantizeOp>();
  if (!dequantize || !getConstant(dequantize.getInput()))
    return {};
  GraphBuilder &b = x.getBuilder();
  Tensor codes = move(b.constant(getConstant(dequantize.getInput())));
  if (b.hasFailed() || !getConstant(codes))
    return {};
  Type type = dequantize.getInput().getType().getElementType();
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type)) {
    int64_t axis = findAxis(perAxis.getQuantizedDimension(), codes);
    if (axis == codes.rank())
      return {};
    type = quant::UniformQuantizedPerAxisType::get(
        perAxis.getFlags(), perAxis.getStorageType(), b.getF32Type(),
        perAxis.getScales(), perAxis.getZeroPoints(), axis,
        perAxis.getStorageTypeMin(), perAxis.getStorageTypeMax());
  }
  return b.make<DequantizeOp>(b.getF32Type(),
                              b.constant(getConstant(codes), type));
}

Tensor Tensor::reshape(ArrayRef<Dim> extents) const {
  auto findAxis = [&](int64_t old, Tensor moved) {
    int64_t axis = 0, outer = llvm::product_of(shape().take_front(old));
    while (axis < moved.rank() &&
           (moved.shape()[axis] != shape()[old] ||
            llvm::product_of(moved.shape().take_front(axis)) != outer))
      ++axis;
    return axis;
  };
  if (Tensor moved = moveCodes(
          *this, [&](Tensor codes) { return codes.reshape(extents); },
          findAxis))
    return moved;

  // One unknown extent needs no arithmetic: it is whatever is left.
  Dims listed(extents);
  auto isOpen = [](Dim dim) { return dim.get() <= 0; };
  if (llvm::count_if(listed, isOpen) == 1)
    if (Dim *open = llvm::find_if(listed, isOpen); !open->isKnown())
      *open = -1;
  return builder->makeShaped<ReshapeOp>(getExtents(extents), elementType(),
                                        *this, builder->list(listed));
}

Tensor Tensor::flatten() const { return rank() == 1 ? *this : reshape({-1}); }

Tensor Tensor::unsqueeze(int64_t axis) const {
  builder->require(axis >= -rank() - 1 && axis <= rank(),
                   "cannot add axis " + Twine(axis) + " to a tensor of rank " +
                       Twine(rank()));
  axis = normalizeAxis(axis, rank() + 1);
  return reshape(join({dims(0, axis), {1}, dims(axis)}));
}

Tensor Tensor::squeeze(int64_t axis) const {
  axis = normalize(axis);
  Dim extent = dim(axis);
  builder->require(!extent.isKnown() || extent.is(1),
                   "cannot remove an axis of extent " + Twine(extent.get()));
  return reshape(join({dims(0, axis), dims(axis + 1)}));
}

Tensor Tensor::along(int64_t axis, int64_t rank) const {
  Dims extents(std::max<int64_t>(rank - axis, 1), 1);
  extents.front() = -1;
  return reshape(extents);
}

Tensor Tensor::transpose(ArrayRef<int64_t> permutation) const {
  if (Tensor moved = moveCodes(
          *this, [&](Tensor codes) { return codes.transpose(permutation); },
          [&](int64_t old, Tensor) {
            return llvm::find(permutation, old) - permutation.begin();
          }))
    return moved;
  return apply<TransposeOp>(builder->ints(permutation));
}

Tensor Tensor::moveAxis(int64_t from, int64_t to) const {
  from = normalize(from);
  to = normalize(to);
  if (from == to || builder->hasFailed())
    return *this;
  return transpose(computePermutationVector(rank(), from, to));
}

Tensor Tensor::broadcastTo(ArrayRef<Dim> extents) const {
  return builder->makeShaped<BroadcastToOp>(getExtents(extents), elementType(),
                                            *this, builder->list(extents));
}

//===----------------------------------------------------------------------===//
// Fewer or more elements
//===----------------------------------------------------------------------===//

Tensor Tensor::slice(int64_t axis, Dim begin, Dim end, int64_t step) const {
  axis = normalize(axis);
  if (builder->hasFailed() ||
      (step == 1 && begin.is(0) &&
       end.get() >= (shape()[axis] == kDynamic ? INT32_MAX : shape()[axis])))
    return *this;
  Dims begins(rank(), 0), ends(rank(), INT32_MAX), steps(rank(), 1);
  Extents result(shape());
  begins[axis] = begin;
  ends[axis] = end;
  steps[axis] = step;
  result[axis] = kDynamic;
  return builder->makeShaped<StridedSliceOp>(
      result, elementType(), *this, builder->list(begins), builder->list(ends),
      builder->list(steps));
}

Tensor Tensor::gather(Term indices, int64_t axis) const {
  return apply<GatherOp>(indices.as(*builder, builder->getI32Type()),
                         normalize(axis));
}

Tensor Tensor::pad(ArrayRef<Dim> before, ArrayRef<Dim> after, Term value,
                   int64_t first) const {
  if (!builder->require(first + std::ssize(before) <= rank(),
                        "has more paddings than axes"))
    return *this;
  Tensor x = *this;
  Dims pairs(2 * rank(), 0);
  Extents result(shape());
  for (auto [i, low, high] : llvm::enumerate(before, after)) {
    int64_t axis = first + i;
    auto isCut = [](Dim width) { return width.isKnown() && width.get() < 0; };
    if (isCut(low) || isCut(high))
      x = x.slice(axis, isCut(low) ? 0 - low : 0,
                  isCut(high) ? high : INT32_MAX);
    pairs[2 * axis] = isCut(low) ? 0 : low;
    pairs[2 * axis + 1] = isCut(high) ? 0 : high;
    result[axis] = (dim(axis) + low + high).get();
  }
  if (llvm::all_of(pairs, [](Dim width) { return width.is(0); }))
    return x;
  Tensor paddings = builder->list(pairs).reshape({rank(), 2});
  Tensor border = value.like(x).reshape({});
  if (border.getSingleReal() == 0)
    return builder->makeShaped<PadOp>(result, elementType(), x, paddings);
  return builder->makeShaped<PadV2Op>(result, elementType(), x, paddings,
                                      border);
}
