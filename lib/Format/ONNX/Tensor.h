//===- Tensor.h - A notation for building qopt ops --------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_ONNX_TENSOR_H
#define QOPT_LIB_FORMAT_ONNX_TENSOR_H

// Most ONNX operators are a formula over the dialect's ops. These classes let
// such a formula be written once, for static and for dynamic extents.
//
// The first error is reported and ends the import. From then on every function
// here returns a harmless placeholder, so a formula needs no checks of its own
// unless it indexes a list.

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"

namespace mlir::qopt::onnx {

class Dim;
class GraphBuilder;
class Term;
struct DataType;
using Dims = SmallVector<Dim, 6>;

/// A value, and the builder of further ops on it.
class Tensor : public Value {
public:
  Tensor() = default;
  Tensor(GraphBuilder &builder, Value value)
      : Value(value), builder(&builder) {}

  GraphBuilder &getBuilder() const { return *builder; }
  ArrayRef<int64_t> shape() const { return getShape(*this); }
  int64_t rank() const { return shape().size(); }
  Type elementType() const { return getTensorType(*this).getElementType(); }
  bool isFloat() const { return elementType().isF32(); }
  bool isBool() const { return elementType().isInteger(1); }
  /// Returns whether there is exactly one element.
  bool isSingle() const;

  /// Counts `axis` from the start, and checks it.
  int64_t normalize(int64_t axis) const;
  /// Returns the axes from `first` on.
  Extents axesFrom(int64_t first) const;
  Dim dim(int64_t axis) const;
  /// Returns an extent that has to be static and positive.
  int64_t extent(int64_t axis) const;
  /// Returns the extents of the axes in `[begin, end)` that exist.
  Dims dims(int64_t begin = 0, int64_t end = INT64_MAX) const;
  Dims dimsWith(int64_t axis, Dim replacement) const;

  /// These return the elements of a tensor that has to be a constant.
  Extents toInts() const;
  int64_t toInt() const;
  SmallVector<float> toReals() const;
  /// Returns the elements of a short list of integers, constant or not.
  Dims toDims() const;
  Dim toDim() const;
  /// Returns the only element, if this is such a constant of floats.
  std::optional<float> getSingleReal() const;

  /// Builds an op on this tensor, whose result has the same type of element.
  template <typename OpT, typename... Args>
  Tensor apply(Args... args) const;
  template <typename OpT>
  Tensor reduce(ArrayRef<int64_t> axes, bool keepDims = true) const;

  Tensor cast(Type type) const;
  Tensor toFloat() const;
  Tensor toIndex() const;

  /// One extent may be -1.
  Tensor reshape(ArrayRef<Dim> extents) const;
  Tensor flatten() const;
  Tensor unsqueeze(int64_t axis) const;
  Tensor squeeze(int64_t axis) const;
  /// Shapes a vector so that it broadcasts along `axis` of a tensor of `rank`.
  Tensor along(int64_t axis, int64_t rank) const;
  Tensor transpose(ArrayRef<int64_t> permutation) const;
  Tensor moveAxis(int64_t from, int64_t to) const;
  Tensor broadcastTo(ArrayRef<Dim> extents) const;

  /// Takes `begin:end:step` as NumPy does.
  Tensor slice(int64_t axis, Dim begin, Dim end, int64_t step = 1) const;
  /// Takes entries of `axis`, whose indices are not negative.
  Tensor gather(Term indices, int64_t axis) const;
  /// Adds a border of `value` along the axes from `first` on. A negative width
  /// cuts instead.
  Tensor pad(ArrayRef<Dim> before, ArrayRef<Dim> after, Term value,
             int64_t first = 0) const;

private:
  GraphBuilder *builder = nullptr;
};
using Tensors = SmallVector<Tensor, 4>;

/// An integer of shape arithmetic: a number, or else a scalar of `i32` that
/// becomes one once the model's shapes are fixed.
class Dim {
public:
  Dim(int64_t number)
      : number(std::clamp<int64_t>(number, INT32_MIN, INT32_MAX)) {}
  explicit Dim(Tensor scalar);

  bool isKnown() const { return !tensor; }
  bool is(int64_t other) const { return isKnown() && number == other; }
  /// Returns the number, or `ShapedType::kDynamic`.
  int64_t get() const { return isKnown() ? number : ShapedType::kDynamic; }
  Tensor getTensor() const { return tensor; }

private:
  int64_t number = 0;
  Tensor tensor;
};

Dim operator+(Dim x, Dim y);
Dim operator-(Dim x, Dim y);
Dim operator*(Dim x, Dim y);
/// Rounds down. As in the dialect, a divisor of zero counts as one.
Dim operator/(Dim x, Dim y);
Dim divideCeil(Dim x, Dim y);
Dim min(Dim x, Dim y);
Dim max(Dim x, Dim y);
Dim product(ArrayRef<Dim> factors);
Dims join(std::initializer_list<ArrayRef<Dim>> parts);
Extents getExtents(ArrayRef<Dim> dims);

/// An operand of a formula: a tensor, or a number that takes the type of the
/// tensor that it meets.
class Term {
public:
  Term(Tensor tensor) : tensor(tensor) {}
  Term(double number) : number(number) {}
  Term(Dim dim) : tensor(dim.getTensor()), number(dim.get()), adapts(true) {}

  Tensor as(GraphBuilder &builder, Type type) const;
  Tensor like(Tensor other) const;
  /// Returns both as tensors. One of them must be a `Tensor`.
  static std::pair<Tensor, Tensor> unify(Term x, Term y);

private:
  Tensor tensor;
  double number = 0;
  bool adapts = false;
};

Tensor operator-(Tensor x);
Tensor operator+(Term x, Term y);
Tensor operator-(Term x, Term y);
Tensor operator*(Term x, Term y);
Tensor operator/(Term x, Term y);
Tensor operator<(Term x, Term y);
Tensor operator<=(Term x, Term y);
Tensor operator>(Term x, Term y);
Tensor operator>=(Term x, Term y);
Tensor operator&(Tensor x, Tensor y);
Tensor operator|(Tensor x, Tensor y);
Tensor equal(Term x, Term y);
Tensor minimum(Term x, Term y);
Tensor maximum(Term x, Term y);
Tensor floorMod(Term x, Term y);
Tensor clamp(Tensor x, Term low, Term high);
Tensor select(Tensor condition, Term x, Term y);
Tensor concatenate(ArrayRef<Tensor> parts, int64_t axis);

/// Builds verified ops with inferred shapes, and folds them.
class GraphBuilder : public OpBuilder {
public:
  explicit GraphBuilder(MLIRContext *context)
      : OpBuilder(context), loc(getUnknownLoc()) {}

  /// Reports `message` after the `subject`, unless there has been an error.
  Tensor fail(const Twine &message);
  bool require(bool condition, const Twine &message);
  bool hasFailed() const { return bool(placeholder); }
  /// Fails before the work is done if so many more `ops` would pass the limit.
  bool requireRoom(uint64_t ops);
  /// Counts work against the limits on operators and memory.
  bool charge(uint64_t ops, int64_t bytes = 0);

  template <typename OpT, typename... Args>
  Tensors makeSeveral(Args... args) {
    return hasFailed() ? Tensors(2, placeholder)
                       : settle(OpT::create(*this, loc, args...));
  }
  /// `shape` says what is known if the op's own rule cannot tell.
  template <typename OpT, typename... Args>
  Tensor makeShaped(ArrayRef<int64_t> shape, Type element, Args... args) {
    return makeSeveral<OpT>(getTensorType(shape, element), args...).front();
  }
  template <typename OpT, typename... Args>
  Tensor make(Type element, Args... args) {
    return makeShaped<OpT>({}, element, args...);
  }

  /// `element` is the quantized type, if `elements` are codes.
  Tensor constant(DenseElementsAttr elements, Type element = nullptr);
  Tensor scalar(double number, Type type);
  Tensor real(double number) { return scalar(number, getF32Type()); }
  Tensor reals(ArrayRef<float> values);
  Tensor ints(ArrayRef<int64_t> values);
  Tensor list(ArrayRef<Dim> dims);
  /// Returns 0, 1, and so on, as `i32`.
  Tensor iota(Dim count);
  Tensor fill(ArrayRef<Dim> shape, Tensor value);

  /// Returns the elements of a short list, with `kDynamic` for unknown ones.
  Extents getKnownElements(Tensor list);

  Location loc;
  /// What is being built, for messages.
  std::string subject;
  /// How much memory constants may take.
  int64_t byteLimit = 0;
  /// The file's type of each tensor that is held in a wider one.
  DenseMap<Value, const DataType *> narrowTypes;
  /// For a tensor of integers, the quantized tensor whose codes they are.
  DenseMap<Value, Tensor> quantizedSources;

private:
  RankedTensorType getTensorType(ArrayRef<int64_t> shape, Type element);
  Tensors settle(Operation *op);
  Value trackElements(Operation *op);
  void stop();

  Tensor placeholder;
  uint64_t opCount = 0;
  int64_t byteCount = 0;
  /// Lists of extents of which only some are known.
  DenseMap<Value, Extents> partialLists;
};

template <typename OpT, typename... Args>
Tensor Tensor::apply(Args... args) const {
  return builder->make<OpT>(elementType(), Value(*this), args...);
}

template <typename OpT>
Tensor Tensor::reduce(ArrayRef<int64_t> axes, bool keepDims) const {
  return axes.empty() ? *this : apply<OpT>(builder->ints(axes), keepDims);
}

} // namespace mlir::qopt::onnx

#endif // QOPT_LIB_FORMAT_ONNX_TENSOR_H
