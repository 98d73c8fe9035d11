//===- Expr.cpp - Arithmetic that builds IR -------------------------------===//

#include "qopt/Dialect/QInt/Utils/Expr.h"

#include "qopt/Dialect/QInt/IR/QInt.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

Expr Expr::get(OpBuilder &builder, Location loc, Type type, Operand operand) {
  if (auto *value = std::get_if<Value>(&operand.storage))
    return {builder, loc, *value};
  Type element = getElementTypeOrSelf(type);
  auto *integer = std::get_if<int64_t>(&operand.storage);
  TypedAttr attr;
  if (isa<FloatType>(element))
    attr = builder.getFloatAttr(element,
                                integer ? double(*integer)
                                        : std::get<double>(operand.storage));
  else
    attr = builder.getIntegerAttr(element, std::get<int64_t>(operand.storage));
  if (auto shaped = dyn_cast<ShapedType>(type))
    attr = DenseElementsAttr::get(shaped, Attribute(attr));
  return {builder, loc, arith::ConstantOp::create(builder, loc, attr)};
}

Type Expr::getElementType() const { return getElementTypeOrSelf(value); }

Type Expr::withElements(Type elementType) const {
  auto shaped = dyn_cast<ShapedType>(value.getType());
  return shaped ? shaped.clone(elementType) : elementType;
}

template <typename IntOp, typename FloatOp>
Expr Expr::combine(Operand rhs) const {
  Value other = like(rhs);
  if (isFloat())
    return apply<FloatOp>(other);
  return like(builder->createOrFold<IntOp>(loc, value, other));
}

Expr Expr::operator+(Operand rhs) const {
  return combine<arith::AddIOp, arith::AddFOp>(rhs);
}
Expr Expr::operator-(Operand rhs) const {
  return combine<arith::SubIOp, arith::SubFOp>(rhs);
}
Expr Expr::operator*(Operand rhs) const {
  return combine<arith::MulIOp, arith::MulFOp>(rhs);
}
Expr Expr::operator/(Operand rhs) const {
  return combine<arith::DivSIOp, arith::DivFOp>(rhs);
}
Expr Expr::operator%(Operand rhs) const {
  return combine<arith::RemSIOp, arith::RemFOp>(rhs);
}
Expr Expr::operator<<(Operand rhs) const { return combine<arith::ShLIOp>(rhs); }
Expr Expr::operator>>(Operand rhs) const {
  return combine<arith::ShRSIOp>(rhs);
}
Expr Expr::operator&(Operand rhs) const { return combine<arith::AndIOp>(rhs); }
Expr Expr::operator|(Operand rhs) const { return combine<arith::OrIOp>(rhs); }
Expr Expr::operator^(Operand rhs) const { return combine<arith::XOrIOp>(rhs); }
Expr Expr::operator-() const {
  return isFloat() ? apply<arith::NegFOp>() : like(0) - value;
}

static Expr compare(Expr lhs, Expr::Operand rhs, CmpIPredicate forIntegers,
                    CmpFPredicate forFloats) {
  OpBuilder &b = lhs.getBuilder();
  Location loc = Value(lhs).getLoc();
  Value left = lhs, right = lhs.like(rhs);
  if (lhs.isFloat())
    return lhs.like(b.createOrFold<arith::CmpFOp>(loc, forFloats, left, right));
  return lhs.like(b.createOrFold<arith::CmpIOp>(loc, forIntegers, left, right));
}

Expr Expr::operator<(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::slt, CmpFPredicate::OLT);
}
Expr Expr::operator<=(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::sle, CmpFPredicate::OLE);
}
Expr Expr::operator>(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::sgt, CmpFPredicate::OGT);
}
Expr Expr::operator>=(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::sge, CmpFPredicate::OGE);
}
Expr Expr::eq(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::eq, CmpFPredicate::OEQ);
}
Expr Expr::ne(Operand rhs) const {
  return compare(*this, rhs, CmpIPredicate::ne, CmpFPredicate::UNE);
}

// For floats, a comparison and a selection are one instruction on x86, which
// the IEEE minima are not.
Expr Expr::min(Operand rhs) const {
  Expr other = like(rhs);
  return isFloat() ? other.where(other < value, value)
                   : combine<arith::MinSIOp>(other);
}
Expr Expr::max(Operand rhs) const {
  Expr other = like(rhs);
  return isFloat() ? other.where(other > value, value)
                   : combine<arith::MaxSIOp>(other);
}
Expr Expr::abs() const {
  return isFloat() ? apply<math::AbsFOp>() : max(-*this);
}

Expr Expr::where(Value condition, Operand otherwise) const {
  Value other = like(otherwise);
  return like(
      builder->createOrFold<arith::SelectOp>(loc, condition, value, other));
}

Expr Expr::to(Type elementType) const {
  Type source = getElementType(), type = withElements(elementType);
  auto convert = [&]<typename OpT>() {
    return like(builder->createOrFold<OpT>(loc, type, value));
  };
  if (source == elementType)
    return *this;
  if (source.isIndex() && isa<FloatType>(elementType))
    return toInt(32).to(elementType);
  if (source.isIndex() || elementType.isIndex())
    return convert.operator()<arith::IndexCastOp>();
  bool widens = getWidth() < elementType.getIntOrFloatBitWidth();
  if (isFloat() && isa<FloatType>(elementType))
    return widens ? convert.operator()<arith::ExtFOp>()
                  : convert.operator()<arith::TruncFOp>();
  if (isFloat())
    return convert.operator()<arith::FPToSIOp>();
  bool isBool = getWidth() == 1;
  if (isa<FloatType>(elementType))
    return isBool ? convert.operator()<arith::UIToFPOp>()
                  : convert.operator()<arith::SIToFPOp>();
  if (!widens)
    return convert.operator()<arith::TruncIOp>();
  return isBool ? convert.operator()<arith::ExtUIOp>()
                : convert.operator()<arith::ExtSIOp>();
}

Expr Expr::bitcast(Type elementType) const {
  return like(builder->createOrFold<arith::BitcastOp>(
      loc, withElements(elementType), value));
}

Expr Expr::saturate(unsigned width) const {
  if (getWidth() <= width)
    return toInt(width);
  return clamp(llvm::minIntN(width), llvm::maxIntN(width)).toInt(width);
}

Expr Expr::highProduct(Operand rhs) const {
  unsigned width = getWidth();
  Expr product = toInt(2 * width) * like(rhs).toInt(2 * width);
  return ((product + (int64_t(1) << (width - 2))) >> (width - 1)).toInt(width);
}

Expr Expr::roundingShift(Operand amount) const {
  // Adding a half first could overflow, so the remainder is compared instead.
  Expr mask = (like(1) << amount) - 1;
  Expr threshold = (mask >> 1) - (*this >> (getWidth() - 1));
  Expr roundsUp = (*this & mask) > threshold;
  return (*this >> amount) + roundsUp.to(getElementType());
}

Expr Expr::saturatingShift(Operand amount) const {
  Expr greatest = like(llvm::maxIntN(getWidth()));
  Expr limit = greatest >> amount;
  Expr shifted = max(limit ^ -1) << amount;
  return shifted.where(*this <= limit, greatest);
}

Expr Expr::rescale(qint::ScaleAttr scale) const {
  Type type = withElements(builder->getI32Type());
  Value multiplier = get(*builder, loc, type, scale.getMultiplier());
  Value shift = get(*builder, loc, type, scale.getShift());
  return like(builder->createOrFold<qint::RescaleOp>(
      loc, value, multiplier, shift, qint::Rounding::Double));
}

Expr Expr::finish(int32_t zeroPoint, int32_t low, int32_t high,
                  Type codeType) const {
  return (clamp(low - zeroPoint, high - zeroPoint) + zeroPoint).to(codeType);
}
