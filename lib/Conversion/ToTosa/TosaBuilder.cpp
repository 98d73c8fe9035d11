//===- TosaBuilder.cpp - Build TOSA on static tensors ---------------------===//

#include "TosaBuilder.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/Dialect/Tosa/Utils/ConversionUtils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;

Value TosaBuilder::refuse(StringRef reason) {
  obstacle = reason;
  return nullptr;
}

Value TosaBuilder::constant(DenseElementsAttr elements) {
  return tosa::ConstOp::create(*this, loc, elements.getType(), elements);
}

static TypedAttr getNumberAttr(Builder &builder, Type type, double value) {
  if (type.isF32())
    return builder.getF32FloatAttr(value);
  APInt bits(64, static_cast<int64_t>(value), /*isSigned=*/true);
  return builder.getIntegerAttr(type, bits.trunc(type.getIntOrFloatBitWidth()));
}

Value TosaBuilder::number(Type type, double value) {
  return constant(DenseElementsAttr::get(RankedTensorType::get(1, type),
                                         getNumberAttr(*this, type, value)));
}

Value TosaBuilder::extents(ArrayRef<int64_t> values) {
  ImplicitLocOpBuilder located(loc, *this);
  return tosa::getTosaConstShape(located, values);
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

Value TosaBuilder::reshape(Value x, ArrayRef<int64_t> shape) {
  if (getShape(x) == shape)
    return x;
  if (DenseElementsAttr elements = getConstant(x))
    return constant(elements.reshape(elements.getType().clone(shape)));
  return make<tosa::ReshapeOp>(shape, getElementTypeOrSelf(x),
                               {x, extents(shape)});
}

Value TosaBuilder::transpose(Value x, ArrayRef<int64_t> axes) {
  if (isIdentityPermutation(axes))
    return x;
  SmallVector<int64_t> shape = applyPermutation(getShape(x), axes);
  if (getConstant(x)) {
    Value folded = createOrFold<TransposeOp>(loc, getTensorType(x).clone(shape),
                                             x, createInts(*this, loc, axes));
    if (DenseElementsAttr elements = getConstant(folded))
      return constant(elements);
  }
  return make<tosa::TransposeOp>(
      shape, getElementTypeOrSelf(x), x,
      {{"perms", getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(axes))}});
}

Value TosaBuilder::slice(Value x, ArrayRef<int64_t> start,
                         ArrayRef<int64_t> sizes) {
  if (getShape(x) == sizes)
    return x;
  return createOrFold<tosa::SliceOp>(loc, getTensorType(x).clone(sizes), x,
                                     extents(start), extents(sizes));
}

Value TosaBuilder::sliceAxis(Value x, int64_t axis, int64_t start,
                             int64_t size) {
  Extents sizes(getShape(x)), starts(sizes.size());
  starts[axis] = start;
  sizes[axis] = size;
  return slice(x, starts, sizes);
}

Value TosaBuilder::pad(Value x, ArrayRef<int64_t> cells, Value value) {
  Extents shape(getShape(x));
  // `tosa.pad` needs a constant.
  if (!getConstant(value)) {
    for (auto [i, count] : llvm::enumerate(cells)) {
      if (count == 0)
        continue;
      shape.assign(getShape(x));
      shape[i / 2] = count;
      Value border = broadcast(reshape(value, 1), shape);
      x = i % 2 ? concat({x, border}, i / 2) : concat({border, x}, i / 2);
    }
    return x;
  }
  for (auto [i, count] : llvm::enumerate(cells))
    shape[i / 2] += count;
  return make<tosa::PadOp>(shape, getElementTypeOrSelf(x),
                           {x, extents(cells), reshape(value, 1)});
}

Value TosaBuilder::concat(ValueRange parts, int64_t axis) {
  // The most tensors that a list may have at TOSA's level 8K.
  constexpr size_t kMaxParts = 64;
  if (parts.size() == 1)
    return parts.front();
  if (parts.size() > kMaxParts) {
    size_t half = parts.size() / 2;
    return concat({concat(parts.take_front(half), axis),
                   concat(parts.drop_front(half), axis)},
                  axis);
  }
  Extents shape(getShape(parts.front()));
  for (Value part : parts.drop_front())
    shape[axis] += getShape(part)[axis];
  return make<tosa::ConcatOp>(shape, getElementTypeOrSelf(parts.front()), parts,
                              {{"axis", getI32IntegerAttr(axis)}});
}

Value TosaBuilder::tile(Value x, ArrayRef<int64_t> multiples) {
  SmallVector<int64_t> shape = computeElementwiseMul(getShape(x), multiples);
  if (getShape(x) == ArrayRef(shape))
    return x;
  return make<tosa::TileOp>(shape, getElementTypeOrSelf(x),
                            {x, extents(multiples)});
}

static Extents withRank(ArrayRef<int64_t> shape, size_t rank) {
  Extents padded(rank - shape.size(), 1);
  llvm::append_range(padded, shape);
  return padded;
}

Value TosaBuilder::broadcast(Value x, ArrayRef<int64_t> shape) {
  if (shape.empty())
    return reshape(x, shape);
  x = reshape(x, withRank(getShape(x), shape.size()));
  return tile(x, *computeShapeRatio(shape, getShape(x)));
}

Value TosaBuilder::gather(Value x, int64_t axis, Value indices) {
  ArrayRef<int64_t> before = getShape(x).take_front(axis),
                    after = getShape(x).drop_front(axis + 1);
  int64_t rows = ShapedType::getNumElements(before),
          run = ShapedType::getNumElements(after);
  int64_t picks = getTensorType(indices).getNumElements();
  Value gathered =
      make<tosa::GatherOp>({rows, picks, run}, getElementTypeOrSelf(x),
                           {reshape(x, {rows, getShape(x)[axis], run}),
                            broadcast(reshape(indices, picks), {rows, picks})});
  return reshape(gathered,
                 llvm::to_vector_of<int64_t>(llvm::concat<const int64_t>(
                     before, getShape(indices), after)));
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

SmallVector<Value> TosaBuilder::align(ValueRange operands, Extents &shape) {
  for (Value operand : operands)
    shape.resize(std::max(shape.size(), getShape(operand).size()), 1);
  SmallVector<Value> aligned;
  for (Value operand : operands) {
    aligned.push_back(
        reshape(operand, withRank(getShape(operand), shape.size())));
    for (auto [extent, other] : llvm::zip(shape, getShape(aligned.back())))
      extent = std::max(extent, other);
  }
  return aligned;
}

Value TosaBuilder::mul(Value x, Value y, int shift) {
  Extents shape;
  SmallVector<Value> operands = align({x, y}, shape);
  operands.push_back(number(getI8Type(), shift));
  return make<tosa::MulOp>(shape, getElementTypeOrSelf(x), operands);
}

Value TosaBuilder::shiftRight(Value x, Value count, bool rounds) {
  return apply<tosa::ArithmeticRightShiftOp>({x, count}, {},
                                             {{"round", getBoolAttr(rounds)}});
}

Value TosaBuilder::cast(Value x, Type type) {
  if (getElementTypeOrSelf(x) == type)
    return x;
  return createOrFold<tosa::CastOp>(loc, getTensorType(x).clone(type), x);
}

Value TosaBuilder::clamp(Value x, double min, double max) {
  Type type = getElementTypeOrSelf(x);
  // `tosa.clamp` has no form for this type.
  if (type.isInteger(32))
    return apply<tosa::MinimumOp>(
        {apply<tosa::MaximumOp>({x, like(x, min)}), like(x, max)});
  double limit =
      type.isF32() ? FLT_MAX : llvm::maxIntN(type.getIntOrFloatBitWidth());
  if (min < -limit && max >= limit)
    return x;
  return apply<tosa::ClampOp>(x, type,
                              {{"min_val", getNumberAttr(*this, type, min)},
                               {"max_val", getNumberAttr(*this, type, max)}});
}

Value TosaBuilder::center(Value codes, int32_t zeroPoint) {
  Value wide = cast(codes, getI32Type());
  return zeroPoint ? sub(wide, like(wide, zeroPoint)) : wide;
}

Value TosaBuilder::rescale(Value x, ArrayRef<QuantizedMultiplier> factors,
                           Type type, int32_t zeroPoint) {
  // Only `i8` results may have a zero point.
  if (zeroPoint && !type.isInteger(8)) {
    Value wide =
        add(rescale(x, factors, getI32Type()), number(getI32Type(), zeroPoint));
    unsigned width = type.getIntOrFloatBitWidth();
    return cast(clamp(wide, llvm::minIntN(width), llvm::maxIntN(width)), type);
  }
  bool isWide = getElementTypeOrSelf(x).isInteger(48);
  if (llvm::all_equal(factors))
    factors = factors.take_front();
  SmallVector<APInt> multipliers;
  SmallVector<int8_t> shifts;
  for (const QuantizedMultiplier &factor : factors) {
    multipliers.push_back(
        isWide ? APInt(16, factor.getShortMultiplier(), /*isSigned=*/true)
               : APInt(32, factor.multiplier, /*isSigned=*/true));
    shifts.push_back((isWide ? 15 : 31) - factor.shift);
    if (factor.multiplier < 0 || shifts.back() < 2)
      refuse("a factor that is negative or too large");
  }
  auto rounding = isWide ? tosa::RoundingMode::SINGLE_ROUND
                         : tosa::RoundingMode::DOUBLE_ROUND;
  return make<tosa::RescaleOp>(
      getShape(x), type,
      {x, list(getIntegerType(isWide ? 16 : 32), multipliers),
       list(getI8Type(), shifts), like(x, 0), number(type, zeroPoint)},
      {{"scale32", getBoolAttr(!isWide)},
       {"rounding_mode", tosa::RoundingModeAttr::get(getContext(), rounding)},
       {"per_channel", getBoolAttr(factors.size() > 1)},
       {"input_unsigned", getBoolAttr(false)},
       {"output_unsigned", getBoolAttr(false)}});
}
