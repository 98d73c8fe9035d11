//===- ImportPools.cpp - Pools --------------------------------------------===//

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

namespace {
/// The windows of a pool, of which `ceil_mode` lets the last stick out.
struct Pool {
  static std::optional<Pool> read(Node &n, Tensor x);

  /// Returns whether the dialect has a pool with such a window.
  bool isPlain() const {
    return window.kernel.size() <= 2 && x.isFloat() &&
           *llvm::max_element(window.dilations) == 1;
  }
  template <typename OpT>
  Tensor applyPlain(Padding padding, double border) const;
  Tensor reduce(Tensor values, Combiner combiner, double identity) const;
  /// Returns how many cells of each window lie in the input, or in it and the
  /// border that the file asks for.
  Tensor countCells(bool countsBorder) const;
  /// Returns for each cell of a window what all windows read there.
  Tensors readCells(Tensor values, double border, ArrayRef<Dim> shape) const;

  Tensor x;
  Window window;
  /// The border that the file asks for.
  Dims declaredAfter;
};
} // namespace

std::optional<Pool> Pool::read(Node &n, Tensor x) {
  std::optional<Window> window = Window::read(n, x, n.getInts("kernel_shape"));
  if (!window)
    return std::nullopt;
  Pool pool{x, *window, window->after};
  if (n.getInt("ceil_mode", 0) && !window->isAutomatic)
    for (auto [axis, stride, after] :
         llvm::enumerate(window->strides, pool.window.after)) {
      // No window may begin in the border at the end.
      Dim reach = x.dim(axis + 2) + window->before[axis];
      int64_t span = window->getSpan(axis);
      Dim last =
          min(divideCeil(reach + after - span, stride), (reach - 1) / stride);
      after = max(last * stride + span - reach, 0);
    }
  return pool;
}

template <typename OpT>
Tensor Pool::applyPlain(Padding padding, double border) const {
  return withChannelsLast(x, [&](Tensor image) {
    if (padding == Padding::Valid)
      image = image.pad(window.before, window.after, border, 5 - x.rank());
    return image.apply<OpT>(widen(window.kernel), padding,
                            widen(window.strides));
  });
}

Tensor Pool::reduce(Tensor values, Combiner combiner, double identity) const {
  GraphBuilder &b = x.getBuilder();
  auto forAllAxes = [&](ArrayRef<int64_t> spatial) {
    return b.list(join({{1, 1}, Dims(spatial)}));
  };
  return values.pad(window.before, window.after, identity, 2)
      .apply<ReduceWindowOp>(b.real(identity), forAllAxes(window.kernel),
                             forAllAxes(window.strides),
                             forAllAxes(window.dilations), combiner);
}

Tensor Pool::countCells(bool countsBorder) const {
  GraphBuilder &b = x.getBuilder();
  Tensor count = b.real(1);
  for (auto [axis, before, after] :
       llvm::enumerate(window.before, window.after)) {
    if (after.is(0) && before.is(0))
      count = count * window.kernel[axis];
    else {
      Dim end = before + x.dim(axis + 2);
      Dim windows =
          (end + after - window.getSpan(axis)) / window.strides[axis] + 1;
      Tensor cells = b.iota(windows).unsqueeze(1) * window.strides[axis] +
                     b.iota(window.kernel[axis]) * window.dilations[axis];
      Tensor counts = countsBorder ? cells < Term(end + declaredAfter[axis])
                                   : (cells >= before) & (cells < end);
      count =
          count * counts.toFloat().reduce<SumOp>(1).along(axis + 2, x.rank());
    }
  }
  return count;
}

Tensors Pool::readCells(Tensor values, double border,
                        ArrayRef<Dim> shape) const {
  Tensors cells{values.pad(window.before, window.after, border, 2)};
  for (auto [axis, size, stride, dilation] :
       llvm::enumerate(window.kernel, window.strides, window.dilations)) {
    Tensors next;
    if (!x.getBuilder().requireRoom(
            llvm::SaturatingMultiply<uint64_t>(size, cells.size())))
      return {};
    for (Tensor outer : cells)
      for (int64_t cell : llvm::seq(size))
        next.push_back(outer.slice(
            axis + 2, cell * dilation,
            (shape[axis + 2] - 1) * stride + cell * dilation + 1, stride));
    cells = next;
  }
  return cells;
}

/// Returns where in the flattened input each of `maxima` first occurs.
static Tensor locateMaxima(const Pool &pool, Tensor maxima,
                           bool isColumnMajor) {
  Tensor x = pool.x;
  Extents order = x.axesFrom(0);
  if (isColumnMajor)
    std::reverse(order.begin() + 2, order.end());
  Tensor numbers = x.getBuilder()
                       .iota(product(x.dims()))
                       .reshape(x.transpose(order).dims())
                       .transpose(order);
  Tensors values = pool.readCells(x, -kInfinity, maxima.dims());
  Tensors positions = pool.readCells(numbers, -1, maxima.dims());
  Tensor found = x.getBuilder().scalar(-1, numbers.elementType());
  for (auto [value, position] : llvm::zip(values, positions))
    found = select((found < 0) & equal(value, maxima), position, found);
  return found.cast(x.getBuilder().getI64Type());
}

static Tensors importMaxPool(Node &n) {
  bool isColumnMajor = n.getInt("storage_order", 0);
  std::optional<Pool> pool = Pool::read(n, n[0].toFloat());
  if (!pool)
    return {n[0]};
  Padding padding =
      pool->window.isSame(pool->x) ? Padding::Same : Padding::Valid;
  Tensor maxima = pool->isPlain()
                      ? pool->applyPlain<MaxPool2DOp>(padding, -kInfinity)
                      : pool->reduce(pool->x, Combiner::Maximum, -kInfinity);
  Tensors results{maxima.cast(n[0].elementType())};
  if (n.needsOutput(1) && !n.b.hasFailed())
    results.push_back(locateMaxima(*pool, maxima, isColumnMajor));
  return results;
}

Tensor onnx::buildAveragePool(Node &n, Tensor x) {
  bool countsBorder = n.getInt("count_include_pad", 0);
  std::optional<Pool> pool = Pool::read(n, x);
  if (!pool)
    return x;
  if (!pool->isPlain())
    return pool->reduce(x, Combiner::Add, 0) / pool->countCells(countsBorder);
  if (!countsBorder && pool->window.isSame(x))
    return pool->applyPlain<AveragePool2DOp>(Padding::Same, 0);
  Tensor mean = pool->applyPlain<AveragePool2DOp>(Padding::Valid, 0);
  Tensor factor = product(Dims(ArrayRef(pool->window.kernel))) /
                  Term(pool->countCells(countsBorder));
  DenseElementsAttr known = getConstant(factor);
  return known && known.isSplat() ? mean * known.getSplatValue<float>()
                                  : mean * factor;
}

/// Returns the p-norm, given a way to add up powers.
static Tensor takeNorm(Node &n, function_ref<Tensor(Tensor)> sum) {
  int64_t p = n.getInt("p", 2);
  n.b.require(p > 0, "needs a positive p");
  return sum(n[0].apply<AbsOp>().apply<PowOp>(n.b.real(p)))
      .apply<PowOp>(n.b.real(1.0 / p));
}

static Tensor importLpPool(Node &n) {
  std::optional<Pool> pool = Pool::read(n, n[0]);
  return takeNorm(n, [&](Tensor powers) {
    return pool ? pool->reduce(powers, Combiner::Add, 0) : powers;
  });
}

template <typename OpT>
static Tensor reduceImages(Tensor x) {
  return x.reduce<OpT>(x.axesFrom(2));
}

static constexpr Operator kPoolOperators[] = {
    {"AveragePool", [](Node &n) { return buildAveragePool(n, n[0]); }},
    {"GlobalAveragePool", [](Node &n) { return reduceImages<MeanOp>(n[0]); }},
    {"GlobalLpPool", [](Node &n) { return takeNorm(n, reduceImages<SumOp>); }},
    {"GlobalMaxPool", [](Node &n) { return reduceImages<ReduceMaxOp>(n[0]); }},
    {"LpPool", importLpPool},
    {"MaxPool", importMaxPool},
};

ArrayRef<Operator> onnx::getPoolOperators() { return kPoolOperators; }
