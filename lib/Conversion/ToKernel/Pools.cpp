//===- Pools.cpp - Maxima and sums over windows ---------------------------===//

#include "Families.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qopt;

using Exprs = TensorBuilder::Exprs;

namespace {
/// The taps of a pool that ever lie inside its image. A window may be far
/// larger than that.
class PoolTaps {
public:
  PoolTaps(Value image, ArrayRef<int64_t> window, const Sliding &sliding,
           ArrayRef<int64_t> shape)
      : image(image), shape(shape), sliding(sliding) {
    for (int axis : {0, 1}) {
      int64_t &offset = this->sliding.offsets[axis];
      int64_t end = std::min(window[axis], offset + getShape(image)[axis + 1]);
      int64_t skipped = std::max<int64_t>(
          offset - (shape[axis + 1] - 1) * sliding.strides[axis], 0);
      offset -= skipped;
      taps.push_back(end - skipped);
    }
  }

  bool resamples() const {
    return isWorthResampling(image, shape, taps[0] * taps[1]);
  }

  /// Returns what each tap reads along `axis`: the nearest index in the image.
  TapPositions getPositions(int axis) const {
    return mapTaps(axis, [](int64_t index, int64_t extent) {
      return std::clamp<int64_t>(index, 0, extent - 1);
    });
  }

  /// Likewise, but gives -1 for a tap inside the image, and 0 for the others.
  TapPositions getMasks(int axis) const {
    return mapTaps(axis, [](int64_t index, int64_t extent) -> int64_t {
      return index >= 0 && index < extent ? -1 : 0;
    });
  }

  /// Returns how many taps of each output along `axis` are inside the image.
  SmallVector<int32_t> getCounts(int axis) const {
    SmallVector<int32_t> counts;
    for (int64_t output : llvm::seq(shape[axis + 1])) {
      int64_t start = getStart(axis, output);
      counts.push_back(std::min(start + taps[axis], getShape(image)[axis + 1]) -
                       std::max<int64_t>(start, 0));
    }
    return counts;
  }

  /// Combines `body` of the cells in each window, with `border` around them.
  Value reduce(TensorBuilder &b, Expr::Operand border, Reduction reduction,
               TensorBuilder::Body body) const {
    auto d = b.loops(6);
    TensorBuilder::Access cells{sliding.pad(b, image, taps, shape, border),
                                {d[0], sliding.index(0, d[1], d[4]),
                                 sliding.index(1, d[2], d[5]), d[3]}};
    return b.contract(shape, taps, cells, reduction, body);
  }

private:
  int64_t getStart(int axis, int64_t output) const {
    return output * sliding.strides[axis] - sliding.offsets[axis];
  }

  TapPositions mapTaps(int axis,
                       function_ref<int64_t(int64_t, int64_t)> map) const {
    TapPositions result(taps[axis]);
    for (auto [tap, entries] : llvm::enumerate(result))
      for (int64_t output : llvm::seq(shape[axis + 1]))
        entries.push_back(map(getStart(axis, output) + int64_t(tap),
                              getShape(image)[axis + 1]));
    return result;
  }

  Value image;
  ArrayRef<int64_t> shape;
  Sliding sliding;
  Shape taps;
};

/// A number for each row or column of a pool's result.
class AxisTable {
public:
  AxisTable(TensorBuilder &b, const SmallVector<int32_t> &entries, int axis)
      : first(entries.front()), axis(axis),
        table(llvm::all_equal(entries) ? Value() : b.table(entries)) {}

  Expr read(TensorBuilder &b, Exprs at) const {
    return table ? b.extract(table, at[axis + 1]) : b.int32(first);
  }

  /// Returns `x` or zero, for a table of masks. A select would be a branch.
  Expr mask(TensorBuilder &b, Exprs at, Expr x) const {
    if (!table && first == -1)
      return x;
    Type bits = b.getIntegerType(x.getWidth());
    return (x.bitcast(bits) & read(b, at).to(bits)).bitcast(x.getElementType());
  }

private:
  int32_t first;
  int axis;
  Value table;
};
} // namespace

Value qopt::maxPool(TensorBuilder &b, Value image, ArrayRef<int64_t> window,
                    const Sliding &sliding, ArrayRef<int64_t> shape,
                    Expr::Operand least) {
  PoolTaps taps(image, window, sliding, shape);
  if (!taps.resamples())
    return taps.reduce(b, least, Reduction::Max, [](Exprs x) { return x[0]; });
  // A maximum may read a cell twice in place of the border.
  return resample(b, image, taps.getPositions(0), taps.getPositions(1),
                  [&](Exprs cells, Exprs) {
                    Value result = cells.front();
                    for (Expr cell : cells.drop_front())
                      result = b.combine(Reduction::Max, cell, result);
                    return result;
                  });
}

static Value resampleSums(TensorBuilder &b, Value image, const PoolTaps &taps,
                          TensorBuilder::Body term, FinishSum finish) {
  SmallVector<AxisTable> masks[2], counts;
  for (int axis : {0, 1}) {
    for (const SmallVector<int32_t> &mask : taps.getMasks(axis))
      masks[axis].emplace_back(b, mask, axis);
    counts.emplace_back(b, taps.getCounts(axis), axis);
  }
  auto add = [](std::optional<Expr> &sum, Expr x) { sum = sum ? x + *sum : x; };
  auto sum = [&](Exprs cells, Exprs at) {
    std::optional<Expr> total;
    for (const AxisTable &row : masks[0]) {
      std::optional<Expr> line;
      for (const AxisTable &column : masks[1]) {
        Expr cell = cells.consume_front();
        add(line, column.mask(b, at, cell.like(term(cell))));
      }
      add(total, row.mask(b, at, *line));
    }
    return finish(*total, counts[0].read(b, at) * counts[1].read(b, at));
  };
  return resample(b, image, taps.getPositions(0), taps.getPositions(1), sum);
}

Value qopt::sumPool(TensorBuilder &b, Value image, ArrayRef<int64_t> window,
                    const Sliding &sliding, ArrayRef<int64_t> shape,
                    Expr::Operand border, TensorBuilder::Body term,
                    FinishSum finish) {
  PoolTaps taps(image, window, sliding, shape);
  if (taps.resamples())
    return resampleSums(b, image, taps, term, finish);

  Value sums = taps.reduce(b, border, Reduction::Add, term);
  SmallVector<int32_t> counts, columns = taps.getCounts(1);
  for (int32_t rows : taps.getCounts(0))
    for (int32_t count : columns)
      counts.push_back(rows * count);
  if (llvm::all_equal(counts))
    return b.map(sums,
                 [&](Exprs x) { return finish(x[0], b.int32(counts[0])); });
  return b.map({sums, b.reshape(b.table(counts), {shape[1], shape[2], 1})},
               [&](Exprs x) { return finish(x[0], x[1]); });
}

template <typename OpT>
static Lowered lowerPool(OpT op, typename OpT::Adaptor adaptor,
                         TensorBuilder &b) {
  Value input = adaptor.getInput();
  ArrayRef<int64_t> window = op.getWindow();
  Sliding sliding =
      Sliding::get(input, window, op.getPadding(), op.getStrides());
  if (isa<MaxPool2DOp>(*op))
    return activate(
        b, maxPool(b, input, window, sliding, getShape(op), -INFINITY), op);
  bool isL2 = isa<L2Pool2DOp>(*op);
  return sumPool(
      b, input, window, sliding, getShape(op), 0,
      [&](Exprs x) { return isL2 ? x[0] * x[0] : x[0]; },
      [&](Expr sum, Expr count) {
        Expr mean = sum / count.toFloat();
        return activate(isL2 ? mean.apply<math::SqrtOp>() : mean,
                        getFusedKindOf(op));
      });
}

void qopt::addPoolLowerings(Lowerings &lowerings) {
  lowerings.add(lowerPool<AveragePool2DOp>);
  lowerings.add(lowerPool<MaxPool2DOp>);
  lowerings.add(lowerPool<L2Pool2DOp>);
}
