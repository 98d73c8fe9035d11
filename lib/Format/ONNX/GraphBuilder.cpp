//===- GraphBuilder.cpp - Build, check and fold ops one at a time ---------===//

#include "Tensor.h"

#include "qopt/Support/Limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

static constexpr int64_t kDynamic = ShapedType::kDynamic;

//===----------------------------------------------------------------------===//
// Errors and limits
//===----------------------------------------------------------------------===//

void GraphBuilder::stop() {
  placeholder = {
      *this, ConstantOp::create(
                 *this, loc,
                 DenseElementsAttr::get(getTensorType({}, getF32Type()), 1.f))};
}

Tensor GraphBuilder::fail(const Twine &message) {
  if (!hasFailed()) {
    emitError(loc) << subject << (subject.empty() ? "" : " ") << message;
    stop();
  }
  return placeholder;
}

bool GraphBuilder::require(bool condition, const Twine &message) {
  if (!condition)
    fail(message);
  return !hasFailed();
}

bool GraphBuilder::requireRoom(uint64_t ops) {
  return require(llvm::SaturatingAdd(opCount, ops) <= kMaxOps,
                 "takes the model past the limit of " + Twine(kMaxOps) +
                     " operators");
}

bool GraphBuilder::charge(uint64_t ops, int64_t bytes) {
  if (hasFailed() || !requireRoom(ops))
    return false;
  opCount += ops;
  return require((byteCount += bytes) <= byteLimit,
                 "takes the model's constants past the limit of " +
                     Twine(byteLimit) + " bytes for a file of its size");
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

RankedTensorType GraphBuilder::getTensorType(ArrayRef<int64_t> shape,
                                             Type element) {
  // The op's own rule will refuse a negative extent.
  Extents extents(shape);
  for (int64_t &extent : extents)
    extent = extent < 0 ? kDynamic : extent;
  require(isTensorOf(RankedTensorType::get(extents, getF32Type()),
                     ElementKinds::Float),
          "has a result past the limit of rank " + Twine(kMaxRank) + " or " +
              Twine(kMaxElements) + " elements");
  return RankedTensorType::get(extents, element);
}

static bool isShortList(Value value) {
  RankedTensorType type = getTensorType(value);
  return isTensorOf(type, ElementKinds::Index) && type.hasStaticShape() &&
         type.getRank() <= 1 && type.getNumElements() <= 2 * kMaxRank;
}

Extents GraphBuilder::getKnownElements(Tensor list) {
  if (!require(isShortList(list), "needs a list of at most " +
                                      Twine(2 * kMaxRank) +
                                      " integers, whose length is static"))
    return {};
  if (auto found = partialLists.find(list); found != partialLists.end())
    return found->second;
  return getConstantInts(list).value_or(
      Extents(qopt::getTensorType(list).getNumElements(), kDynamic));
}

/// Exporters take a shape apart and put another together. Following the static
/// extents through that keeps them static beside a dynamic batch. Returns a
/// constant if every element of the result is known.
Value GraphBuilder::trackElements(Operation *op) {
  Tensor result(*this, op->getResult(0));
  if (!isa<CastOp, ConcatenationOp, GatherOp, PackOp, ReshapeOp,
           StridedSliceOp>(op) ||
      !isShortList(result) || !isShortList(op->getOperand(0)) ||
      result.elementType().isInteger(16))
    return nullptr;
  Extents known, source = getKnownElements({*this, op->getOperand(0)});
  if (isa<ConcatenationOp, PackOp>(op)) {
    for (Value part : op->getOperands())
      known.append(getKnownElements({*this, part}));
  } else if (isa<CastOp, ReshapeOp>(op)) {
    known = source;
  } else if (!llvm::all_of(op->getOperands().drop_front(), getConstant)) {
    return nullptr;
  } else if (auto slice = dyn_cast<StridedSliceOp>(op)) {
    SliceRange range = slice.getRanges().front();
    for (int64_t i : llvm::seq(range.size))
      known.push_back(source[range.begin + i * range.stride]);
  } else {
    known = *getConstantInts(op->getOperand(1));
    for (int64_t &index : known)
      index = source[std::clamp<int64_t>(index, 0, source.size() - 1)];
  }
  if (llvm::is_contained(known, kDynamic)) {
    partialLists[result] = known;
    return nullptr;
  }
  return Tensor(*this, createInts(*this, loc, known, result.shape()))
      .cast(result.elementType());
}

Tensors GraphBuilder::settle(Operation *op) {
  if (!charge(/*ops=*/1) || failed(op->getName().verifyInvariants(op)) ||
      failed(inferResultShapes(op))) {
    if (!hasFailed())
      stop();
    return Tensors(std::max(op->getNumResults(), 2u), placeholder);
  }
  Tensors results;
  SmallVector<OpFoldResult> folded;
  if (succeeded(op->fold(folded))) {
    for (auto [each, result] : llvm::zip_equal(folded, op->getResults()))
      results.push_back(
          isa<Value>(each)
              ? Tensor(*this, cast<Value>(each))
              : constant(cast<DenseElementsAttr>(cast<Attribute>(each)),
                         getElementTypeOrSelf(result)));
  } else if (Value known = trackElements(op)) {
    results.emplace_back(*this, known);
  } else {
    for (Value result : op->getResults())
      results.emplace_back(*this, result);
    return results;
  }
  op->erase();
  return results;
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

Tensor GraphBuilder::constant(DenseElementsAttr elements, Type element) {
  if (!charge(/*ops=*/0, elements.getRawData().size()))
    return placeholder;
  ShapedType type = elements.getType();
  return {*this,
          ConstantOp::create(*this, loc, element ? type.clone(element) : type,
                             elements)};
}

Tensor GraphBuilder::scalar(double number, Type type) {
  RankedTensorType tensor = getTensorType({}, type);
  if (type.isF32())
    return constant(DenseElementsAttr::get(tensor, float(number)));
  if (!require(type.isInteger() && std::abs(number) < 0x1p63,
               "needs floats here"))
    return placeholder;
  return constant(DenseElementsAttr::get(
      tensor, APInt(64, int64_t(number)).trunc(type.getIntOrFloatBitWidth())));
}

Tensor GraphBuilder::reals(ArrayRef<float> values) {
  return constant(DenseElementsAttr::get(
      getTensorType(values.size(), getF32Type()), values));
}

Tensor GraphBuilder::ints(ArrayRef<int64_t> values) {
  return list(Dims(values));
}

Tensor GraphBuilder::list(ArrayRef<Dim> dims) {
  if (llvm::all_of(dims, std::mem_fn(&Dim::isKnown)))
    return {*this, createInts(*this, loc, getExtents(dims))};
  SmallVector<Value> parts;
  for (Dim dim : dims)
    parts.push_back(Term(dim).as(*this, getI32Type()));
  return make<PackOp>(getI32Type(), ValueRange(parts), /*axis=*/int64_t(0));
}

Tensor GraphBuilder::iota(Dim count) {
  Type type = getI32Type();
  return makeShaped<RangeOp>(count.get(), type, scalar(0, type),
                             Term(count).as(*this, type), scalar(1, type));
}

Tensor GraphBuilder::fill(ArrayRef<Dim> shape, Tensor value) {
  return makeShaped<FillOp>(getExtents(shape), value.elementType(), list(shape),
                            value.reshape({}));
}
