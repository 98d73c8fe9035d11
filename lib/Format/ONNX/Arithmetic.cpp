//===- Arithmetic.cpp - Formulas over extents and tensors -----------------===//

#include "Tensor.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

//===----------------------------------------------------------------------===//
// Terms
//===----------------------------------------------------------------------===//

Tensor Term::as(GraphBuilder &builder, Type type) const {
  if (!tensor)
    return builder.scalar(number, type);
  return adapts ? tensor.cast(type) : tensor;
}

Tensor Term::like(Tensor other) const {
  return as(other.getBuilder(), other.elementType());
}

std::pair<Tensor, Tensor> Term::unify(Term x, Term y) {
  Tensor model = x.tensor && !(x.adapts && y.tensor) ? x.tensor : y.tensor;
  return {x.like(model), y.like(model)};
}

template <typename OpT>
static Tensor combine(Term x, Term y) {
  auto [lhs, rhs] = Term::unify(x, y);
  return lhs.apply<OpT>(rhs);
}

/// Leaves out an op whose constant operand changes nothing, as the defaults of
/// many attributes do.
template <typename OpT>
static Tensor combineUnless(float identity, Term x, Term y) {
  auto [lhs, rhs] = Term::unify(x, y);
  if (rhs.getSingleReal() == identity && rhs.rank() <= lhs.rank() &&
      lhs.isFloat())
    return lhs;
  return lhs.apply<OpT>(rhs);
}

template <typename OpT>
static Tensor compare(Term x, Term y) {
  auto [lhs, rhs] = Term::unify(x, y);
  GraphBuilder &b = lhs.getBuilder();
  return b.make<OpT>(b.getI1Type(), lhs, rhs);
}

Tensor onnx::operator-(Tensor x) { return x.apply<NegOp>(); }
Tensor onnx::operator+(Term x, Term y) { return combineUnless<AddOp>(0, x, y); }
Tensor onnx::operator-(Term x, Term y) { return combineUnless<SubOp>(0, x, y); }
Tensor onnx::operator*(Term x, Term y) { return combineUnless<MulOp>(1, x, y); }
Tensor onnx::operator/(Term x, Term y) { return combineUnless<DivOp>(1, x, y); }
Tensor onnx::operator<(Term x, Term y) { return compare<LessOp>(x, y); }
Tensor onnx::operator<=(Term x, Term y) { return compare<LessEqualOp>(x, y); }
Tensor onnx::operator>(Term x, Term y) { return y < x; }
Tensor onnx::operator>=(Term x, Term y) { return y <= x; }
Tensor onnx::operator&(Tensor x, Tensor y) { return x.apply<LogicalAndOp>(y); }
Tensor onnx::operator|(Tensor x, Tensor y) { return x.apply<LogicalOrOp>(y); }
Tensor onnx::equal(Term x, Term y) { return compare<EqualOp>(x, y); }
Tensor onnx::minimum(Term x, Term y) { return combine<MinimumOp>(x, y); }
Tensor onnx::maximum(Term x, Term y) { return combine<MaximumOp>(x, y); }
Tensor onnx::floorMod(Term x, Term y) { return combine<FloorModOp>(x, y); }

Tensor onnx::clamp(Tensor x, Term low, Term high) {
  return minimum(maximum(x, low), high);
}

Tensor onnx::select(Tensor condition, Term x, Term y) {
  auto [onTrue, onFalse] = Term::unify(x, y);
  return condition.getBuilder().make<SelectOp>(onTrue.elementType(), condition,
                                               onTrue, onFalse);
}

Tensor onnx::concatenate(ArrayRef<Tensor> parts, int64_t axis) {
  Tensor first = parts.front();
  axis = first.normalize(axis);
  if (parts.size() == 1)
    return first;
  return first.getBuilder().make<ConcatenationOp>(
      first.elementType(), ValueRange(SmallVector<Value>(parts)), axis);
}

//===----------------------------------------------------------------------===//
// Extents
//===----------------------------------------------------------------------===//

Dim::Dim(Tensor scalar) {
  if (scalar.getBuilder().hasFailed())
    number = 1;
  else if (std::optional<Extents> known = getConstantInts(scalar))
    number = known->front();
  else
    tensor = scalar;
}

template <typename OpT, typename Evaluate>
static Dim compute(Dim x, Dim y, Evaluate evaluate) {
  if (x.isKnown() && y.isKnown())
    return evaluate(x.get(), y.get());
  return Dim(combine<OpT>(x, y));
}

Dim onnx::operator+(Dim x, Dim y) {
  return y.is(0) ? x : compute<AddOp>(x, y, std::plus());
}

Dim onnx::operator-(Dim x, Dim y) {
  return y.is(0) ? x : compute<SubOp>(x, y, std::minus());
}

Dim onnx::operator*(Dim x, Dim y) {
  return x.is(1) ? y : y.is(1) ? x : compute<MulOp>(x, y, std::multiplies());
}

Dim onnx::operator/(Dim x, Dim y) {
  if (y.is(0) || y.is(1))
    return x;
  return compute<FloorDivOp>(x, y, llvm::divideFloorSigned<int64_t, int64_t>);
}

Dim onnx::divideCeil(Dim x, Dim y) { return (x + (y - 1)) / y; }

Dim onnx::min(Dim x, Dim y) {
  return compute<MinimumOp>(x, y, std::ranges::min);
}

Dim onnx::max(Dim x, Dim y) {
  return compute<MaximumOp>(x, y, std::ranges::max);
}

Dim onnx::product(ArrayRef<Dim> factors) {
  return llvm::product_of(factors, Dim(1));
}

Dims onnx::join(std::initializer_list<ArrayRef<Dim>> parts) {
  Dims all;
  for (ArrayRef<Dim> part : parts)
    llvm::append_range(all, part);
  return all;
}

Extents onnx::getExtents(ArrayRef<Dim> dims) {
  return llvm::map_to_vector<6>(dims, std::mem_fn(&Dim::get));
}
