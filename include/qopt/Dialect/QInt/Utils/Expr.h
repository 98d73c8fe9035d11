//===- Expr.h - Arithmetic that builds IR -----------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QINT_UTILS_EXPR_H
#define QOPT_DIALECT_QINT_UTILS_EXPR_H

#include "qopt/Dialect/QInt/IR/QIntDialect.h"

#include "mlir/IR/Builders.h"

#include <variant>

namespace mlir::qopt {

/// A scalar or vector value whose operators build `arith` ops, so that
/// fixed-point formulas read as they are specified. Integers are signed. The
/// right-hand side is a value of the same type, or a number that takes it.
///
/// C++ leaves the order of a function's arguments open, and with it the order
/// of the ops that they build; those ops are pure, so either order is right.
class Expr {
public:
  class Operand {
  public:
    Operand(Value value) : storage(value) {}
    Operand(Expr expr) : storage(expr.value) {}
    Operand(std::integral auto number) : storage(int64_t(number)) {}
    Operand(std::floating_point auto number) : storage(double(number)) {}

  private:
    friend Expr;
    std::variant<Value, int64_t, double> storage;
  };

  Expr(OpBuilder &builder, Location loc, Value value)
      : builder(&builder), loc(loc), value(value) {}

  /// Returns `operand` as a value; a number takes `type`.
  static Expr get(OpBuilder &builder, Location loc, Type type, Operand operand);

  /// Returns `operand` as a value; a number takes the type of this one.
  Expr like(Operand operand) const {
    return get(*builder, loc, value.getType(), operand);
  }

  operator Value() const { return value; }
  OpBuilder &getBuilder() const { return *builder; }
  Type getElementType() const;
  bool isFloat() const { return isa<FloatType>(getElementType()); }
  unsigned getWidth() const { return getElementType().getIntOrFloatBitWidth(); }

  /// Builds an op whose first operand is this value.
  template <typename OpT, typename... Args>
  Expr apply(Args &&...args) const {
    return like(OpT::create(*builder, loc, value, args...).getResult());
  }

  Expr operator+(Operand rhs) const;
  Expr operator-(Operand rhs) const;
  Expr operator*(Operand rhs) const;
  /// Integer division truncates.
  Expr operator/(Operand rhs) const;
  Expr operator%(Operand rhs) const;
  Expr operator<<(Operand rhs) const;
  Expr operator>>(Operand rhs) const;
  Expr operator&(Operand rhs) const;
  Expr operator|(Operand rhs) const;
  Expr operator^(Operand rhs) const;
  Expr operator-() const;

  /// Every comparison but `ne` is false for NaN.
  Expr operator<(Operand rhs) const;
  Expr operator<=(Operand rhs) const;
  Expr operator>(Operand rhs) const;
  Expr operator>=(Operand rhs) const;
  Expr eq(Operand rhs) const;
  Expr ne(Operand rhs) const;

  /// Where this value is NaN, so are these.
  Expr min(Operand rhs) const;
  Expr max(Operand rhs) const;
  Expr clamp(Operand low, Operand high) const { return max(low).min(high); }
  Expr abs() const;

  /// Returns this value where `condition` holds, and `otherwise` elsewhere.
  Expr where(Value condition, Operand otherwise) const;

  /// Converts as a C cast does.
  Expr to(Type elementType) const;
  Expr toInt(unsigned width) const {
    return to(builder->getIntegerType(width));
  }
  Expr toFloat() const { return to(builder->getF32Type()); }
  Expr toIndex() const { return to(builder->getIndexType()); }
  Expr bitcast(Type elementType) const;

  /// Narrows an integer to `width` bits, with saturation.
  Expr saturate(unsigned width) const;

  /// Returns `(x * rhs + 2^(w - 2)) >> (w - 1)` for integers of `w` bits.
  Expr highProduct(Operand rhs) const;

  /// Divides by `2^amount`, with ties away from zero.
  Expr roundingShift(Operand amount) const;

  /// Multiplies by `2^amount`, with saturation.
  Expr saturatingShift(Operand amount) const;

  /// Builds a `qint.rescale` with double rounding.
  Expr rescale(qint::ScaleAttr scale) const;

  /// Adds `zeroPoint`, clamps to `[low, high]` and narrows to `codeType`,
  /// without overflow for any `i32` value.
  Expr finish(int32_t zeroPoint, int32_t low, int32_t high,
              Type codeType) const;

private:
  template <typename IntOp, typename FloatOp = IntOp>
  Expr combine(Operand rhs) const;
  Type withElements(Type elementType) const;

  OpBuilder *builder;
  Location loc;
  Value value;
};

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QINT_UTILS_EXPR_H
