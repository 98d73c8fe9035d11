//===- ImportReductions.cpp - Operators that combine an axis --------------===//

#include "Formulas.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

//===----------------------------------------------------------------------===//
// Reduce
//===----------------------------------------------------------------------===//

namespace {
/// The options that all `Reduce` operators have.
struct Reduction {
  explicit Reduction(Node &n)
      : x(n[0]), axes(n.getIntsOrInput("axes", 1)),
        keepsDims(n.getInt("keepdims", 1)) {
    if (!n.getInt("noop_with_empty_axes", 0) && axes.empty())
      axes = x.axesFrom(0);
    for (int64_t &axis : axes)
      axis = x.normalize(axis);
  }

  template <typename OpT>
  Tensor of(Tensor terms) const {
    return terms.reduce<OpT>(axes, keepsDims);
  }

  Tensor x;
  Extents axes;
  bool keepsDims;
};
} // namespace

template <typename OpT, typename BoolOpT = OpT>
static Tensor reduce(Node &n) {
  Reduction r(n);
  return r.x.isBool() ? r.of<BoolOpT>(r.x) : r.of<OpT>(r.x);
}

template <typename OpT>
static Tensor sumOf(Node &n) {
  return Reduction(n).of<SumOp>(n[0].apply<OpT>());
}

/// Applies a function of floats to a tensor of any type.
template <typename OpT>
static Tensor applyInFloat(Tensor x) {
  return x.toFloat().apply<OpT>().cast(x.elementType());
}

static Tensor importLogSumExp(Node &n) {
  Reduction r(n);
  Tensor x = r.x.toFloat(), peak = x.reduce<ReduceMaxOp>(r.axes);
  peak = select(peak.apply<AbsOp>() < kInfinity, peak, 0);
  Tensor logarithm = r.of<SumOp>((x - peak).apply<ExpOp>()).apply<LogOp>();
  return (logarithm + peak.reshape(logarithm.dims())).cast(r.x.elementType());
}

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

template <typename OpT>
static Tensor findPosition(Tensor x, int64_t axis) {
  GraphBuilder &b = x.getBuilder();
  return b.make<OpT>(b.getI64Type(), x, b.ints(axis));
}

template <typename OpT>
static Tensor importPosition(Node &n) {
  Tensor x = n[0];
  int64_t axis = x.normalize(n.getInt("axis", 0));
  Tensor position =
      n.getInt("select_last_index", 0)
          ? Term(x.dim(axis) - 1) -
                findPosition<OpT>(x.apply<ReverseOp>(n.b.ints(axis)), axis)
          : findPosition<OpT>(x, axis);
  return n.getInt("keepdims", 1) ? position.unsqueeze(axis) : position;
}

static Tensors importTopK(Node &n) {
  int64_t axis = n.getInt("axis", -1);
  bool isLargest = n.getInt("largest", 1);
  n.ignore("sorted");
  Dim count = n.has("k") ? n.getInt("k") : n[1].toDim();
  // For integers, this reverses the order without an overflow.
  auto orient = [&](Tensor x) {
    return isLargest ? x : x.isFloat() ? -x : -1 - x;
  };
  Tensor x = orient(n[0]).moveAxis(axis, -1);
  Extents shape = getExtents(x.dimsWith(-1, max(count, 0)));
  Tensors best =
      n.b.makeSeveral<TopKOp>(RankedTensorType::get(shape, x.elementType()),
                              RankedTensorType::get(shape, n.b.getI32Type()), x,
                              Term(count).as(n.b, n.b.getI32Type()));
  return {orient(best[0]).moveAxis(-1, axis),
          best[1].cast(n.b.getI64Type()).moveAxis(-1, axis)};
}

//===----------------------------------------------------------------------===//
// Softmax and its relatives
//===----------------------------------------------------------------------===//

/// Applies a function of the last axis along `axis`; before opset 13, to all
/// axes from that one on.
static Tensor applyToRows(Tensor x, int64_t axis, int64_t opset,
                          function_ref<Tensor(Tensor)> function) {
  axis = x.normalize(axis);
  if (opset >= 13 || axis == x.rank() - 1)
    return function(x.moveAxis(axis, -1)).moveAxis(-1, axis);
  return function(x.reshape(join({x.dims(0, axis), product(x.dims(axis))})))
      .reshape(x.dims());
}

Tensor onnx::buildSoftmax(Tensor x, int64_t axis, int64_t opset) {
  return applyToRows(x, axis, opset,
                     [](Tensor rows) { return rows.apply<SoftmaxOp>(); });
}

static int64_t getRowAxis(Node &n) {
  return n.getInt("axis", n.getOpset() >= 13 ? -1 : 1);
}

static Tensor importLogSoftmax(Node &n) {
  return applyToRows(n[0], getRowAxis(n), n.getOpset(),
                     [](Tensor rows) { return rows.apply<LogSoftmaxOp>(); });
}

static Tensor importHardmax(Node &n) {
  return applyToRows(n[0], getRowAxis(n), n.getOpset(), [&](Tensor rows) {
    Tensor peak = findPosition<ArgMaxOp>(rows, rows.rank() - 1).toIndex();
    return equal(peak.unsqueeze(-1), n.b.iota(rows.dim(-1))).toFloat();
  });
}

//===----------------------------------------------------------------------===//
// Running totals
//===----------------------------------------------------------------------===//

static Tensor importCumSum(Node &n) {
  return n[0].apply<CumsumOp>(n.b.ints(n[1].toInt()),
                              bool(n.getInt("exclusive", 0)),
                              bool(n.getInt("reverse", 0)));
}

/// Each round doubles the number of factors that an element has.
static Tensor importCumProd(Node &n) {
  Tensor x = n[0];
  int64_t axis = x.normalize(n[1].toInt());
  int64_t sign = n.getInt("reverse", 0) ? -1 : 1;
  auto shift = [&](int64_t cells) {
    return x.pad(Dim(sign * cells), Dim(-sign * cells), 1, axis);
  };
  if (n.getInt("exclusive", 0))
    x = x.extent(axis) > 1 ? shift(1) : n.b.fill(x.dims(), Term(1).like(x));
  for (int64_t cells = 1; cells < x.extent(axis); cells *= 2)
    x = x * shift(cells);
  return x;
}

static constexpr Operator kReductionOperators[] = {
    {"ArgMax", importPosition<ArgMaxOp>},
    {"ArgMin", importPosition<ArgMinOp>},
    {"CumProd", importCumProd},
    {"CumSum", importCumSum},
    {"Hardmax", importHardmax},
    {"LogSoftmax", importLogSoftmax},
    {"ReduceL1", sumOf<AbsOp>},
    {"ReduceL2",
     [](Node &n) { return applyInFloat<SqrtOp>(sumOf<SquareOp>(n)); }},
    {"ReduceLogSum",
     [](Node &n) { return applyInFloat<LogOp>(reduce<SumOp>(n)); }},
    {"ReduceLogSumExp", importLogSumExp},
    {"ReduceMax", reduce<ReduceMaxOp, ReduceAnyOp>},
    {"ReduceMean", reduce<MeanOp>},
    {"ReduceMin", reduce<ReduceMinOp, ReduceAllOp>},
    {"ReduceProd", reduce<ReduceProdOp>},
    {"ReduceSum", reduce<SumOp>},
    {"ReduceSumSquare", sumOf<SquareOp>},
    {"Softmax",
     [](Node &n) { return buildSoftmax(n[0], getRowAxis(n), n.getOpset()); }},
    {"TopK", importTopK},
};

ArrayRef<Operator> onnx::getReductionOperators() { return kReductionOperators; }
