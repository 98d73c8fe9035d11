//===- ExportMath.cpp - The nodes for arithmetic and reductions -----------===//

#include "GraphWriter.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;

/// Ops whose operands are the inputs of one node without attributes.
static constexpr std::pair<StringLiteral, StringLiteral> kSameOps[] = {
    {"abs", "Abs"},
    {"add", "Add"},
    {"add_n", "Sum"},
    {"bitwise_xor", "BitwiseXor"},
    {"ceil", "Ceil"},
    {"cos", "Cos"},
    {"div", "Div"},
    {"elu", "Elu"},
    {"equal", "Equal"},
    {"erf", "Erf"},
    {"exp", "Exp"},
    {"floor", "Floor"},
    {"greater", "Greater"},
    {"greater_equal", "GreaterOrEqual"},
    {"hard_swish", "HardSwish"},
    {"less", "Less"},
    {"less_equal", "LessOrEqual"},
    {"log", "Log"},
    {"log_softmax", "LogSoftmax"},
    {"logical_and", "And"},
    {"logical_not", "Not"},
    {"logical_or", "Or"},
    {"logistic", "Sigmoid"},
    {"maximum", "Max"},
    {"minimum", "Min"},
    {"mul", "Mul"},
    {"neg", "Neg"},
    {"pow", "Pow"},
    {"prelu", "PRelu"},
    {"range", "Range"},
    {"round", "Round"},
    {"sign", "Sign"},
    {"sin", "Sin"},
    {"sqrt", "Sqrt"},
    {"sub", "Sub"},
    {"tanh", "Tanh"},
};

static Name square(GraphWriter &w, const Name &x) {
  return w.add("Mul", {x, x});
}

static Name writeFloorDiv(GraphWriter &w, Operation *op) {
  Names x = w.read(op->getOperands());
  bool isMod = isa<FloorModOp>(op);
  if (getElementTypeOrSelf(op->getResult(0)).isInteger()) {
    Name rest = w.add("Mod", x);
    return isMod ? rest : w.add("Div", {w.add("Sub", {x[0], rest}), x[1]});
  }
  Name whole = w.add("Floor", w.add("Div", x));
  return isMod ? w.add("Sub", {x[0], w.add("Mul", {whole, x[1]})}) : whole;
}

static Name writeSelect(GraphWriter &w, SelectOp op) {
  Names x = w.read(op->getOperands());
  if (!op.getType().getElementType().isInteger(1))
    return w.add("Where", x);
  // ONNX Runtime has no Where of booleans.
  return w.add("Or", {w.add("And", {x[0], x[1]}),
                      w.add("And", {w.add("Not", x[0]), x[2]})});
}

static Name writeReduction(GraphWriter &w, Operation *op, StringRef type) {
  Value input = op->getOperand(0), axes = op->getOperand(1);
  bool keepsDims = op->hasAttr("keep_dims");
  // Only this form has an integer kernel.
  if (isa<MeanOp>(op) && isQuantized(input) && getShape(input).size() == 4 &&
      getConstantInts(axes) && getNormalizedAxes(axes, 4) == Extents{2, 3}) {
    Value result = op->getResult(0);
    Name means = w.add("GlobalAveragePool", w.read(input));
    return keepsDims ? means
                     : w.add("Flatten",
                             w.dequantize(w.quantize(means, result), result));
  }
  return w.add(
      type,
      {w.read(input), getConstantInts(axes) ? w.longs(getNormalizedAxes(
                                                  axes, getShape(input).size()))
                                            : w.readLongList(axes)},
      {{"keepdims", int64_t(keepsDims)}, {"noop_with_empty_axes", int64_t(1)}});
}

static Name writeMatMul(GraphWriter &w, BatchMatMulOp op) {
  auto orient = [&](const Name &x, Value value, bool isSwapped) {
    Extents order = llvm::to_vector<6>(llvm::seq(std::ssize(getShape(value))));
    std::swap(order.end()[-1], order.end()[-2]);
    if (!isSwapped)
      return x;
    Name swapped = w.add("Transpose", x, {{"perm", order}});
    return isQuantized(value) && isQuantized(op)
               ? w.dequantize(w.quantize(swapped, value), value)
               : swapped;
  };
  return w.add("MatMul",
               {orient(w.dequantizeInput(w.readStored(op.getLhs()), op.getLhs(),
                                         op.getRhs()),
                       op.getLhs(), op.getAdjX()),
                orient(w.readParameters(op.getLhs(), op.getRhs(), {}).front(),
                       op.getRhs(), op.getAdjY())});
}

/// ONNX counts a negative id from the end, where a spare row takes it. `sign`
/// is that of the extreme value which an empty segment holds, if it holds one.
static Name writeSegments(GraphWriter &w, Operation *op, StringRef reduction,
                          int sign) {
  Value values = op->getOperand(0), ids = op->getOperand(1);
  Type type = getElementTypeOrSelf(values);
  unsigned bits = type.getIntOrFloatBitWidth();
  Attribute identity = Builder(op).getZeroAttr(type);
  if (isa<UnsortedSegmentProdOp>(op))
    identity = Builder(op).getOneAttr(type);
  else if (sign && type.isF32())
    identity = FloatAttr::get(type, sign * FLT_MAX);
  else if (sign)
    identity = IntegerAttr::get(type, sign > 0 ? llvm::maxIntN(bits)
                                               : llvm::minIntN(bits));
  Name count = w.readLongList(op->getOperand(2));
  Name shape = w.add(
      "Concat",
      {w.add("Add", {count, w.longs(1)}),
       w.add("Shape", w.read(values), {{"start", std::ssize(getShape(ids))}})},
      {{"axis", int64_t(0)}});
  Name start = w.add("Expand", {w.constant(DenseElementsAttr::get(
                                    RankedTensorType::get({}, type), identity)),
                                shape});
  Name rows = w.add("Max", {w.add("Unsqueeze", {w.readLongs(ids), w.longs(-1)}),
                            w.longs(-1)});
  return w.add("Slice", {w.add("ScatterND", {start, rows, w.read(values)},
                               {{"reduction", reduction}}),
                         w.longs(0), count});
}

/// Writes the windows that are pools: those over all but the first two axes.
static Name writeWindows(GraphWriter &w, ReduceWindowOp op) {
  bool isSum = op.getCombiner() == Combiner::Add;
  Options options;
  for (auto [name, list] :
       llvm::zip_equal(std::array{"kernel_shape", "strides", "dilations"},
                       op->getOperands().take_back(3))) {
    Extents values = getConstantInts(list).value_or(Extents());
    if (values.size() < 3 || values.size() > 5 || values[0] != 1 ||
        values[1] != 1 || !op.getType().getElementType().isF32() ||
        !(isSum || op.getCombiner() == Combiner::Maximum))
      return w.refuse(" that is no pool");
    options.push_back({name, Extents(llvm::drop_begin(values, 2))});
  }
  Name pool =
      w.add(isSum ? "AveragePool" : "MaxPool", w.read(op.getInput()), options);
  if (isSum)
    pool = w.add("Mul", {pool, w.real(llvm::product_of(
                                   std::get<Extents>(options[0].value), 1.f))});
  return w.add(isSum ? "Add" : "Max", {pool, w.read(op.getInit())});
}

std::optional<Name> onnx::writeArithmetic(GraphWriter &w, Operation *op) {
  for (auto [name, type] : kSameOps)
    if (op->getName().stripDialect() == name)
      return w.add(type, w.read(op->getOperands()));
  auto combine = [&](StringRef reduction, int sign = 0) {
    return [=, &w](auto) { return writeSegments(w, op, reduction, sign); };
  };
  auto x = [&](unsigned index = 0) { return w.read(op->getOperand(index)); };
  auto reduce = [&](StringRef type) {
    return [&, type](auto) { return writeReduction(w, op, type); };
  };
  return llvm::TypeSwitch<Operation *, std::optional<Name>>(op)
      .Case<DequantizeOp, QuantizeOp>(
          [&](auto) { return writeConversion(w, op); })
      .Case([&](ActivationOpInterface op) {
        return w.activate(x(), op.getActivationKind());
      })
      .Case([&](Relu0To1Op) {
        return w.add("Clip", {x(), w.real(0), w.real(1)});
      })
      .Case([&](LeakyReluOp op) {
        return w.add("LeakyRelu", x(), {{"alpha", op.getAlpha()}});
      })
      .Case([&](GeluOp op) {
        return w.add("Gelu", x(),
                     {{"approximate", op.getApproximate() ? "tanh" : "none"}});
      })
      .Case([&](SquareOp) { return square(w, x()); })
      .Case([&](SquaredDifferenceOp) {
        return square(w, w.add("Sub", {x(0), x(1)}));
      })
      .Case([&](RsqrtOp) { return w.add("Reciprocal", w.add("Sqrt", x())); })
      .Case([&](NotEqualOp) {
        return w.add("Not", w.add("Equal", {x(0), x(1)}));
      })
      .Case<FloorDivOp, FloorModOp>([&](auto) { return writeFloorDiv(w, op); })
      .Case([&](SelectOp op) { return writeSelect(w, op); })
      .Case([&](SoftmaxOp op) {
        return w.add("Softmax",
                     op.getBeta() == 1
                         ? x()
                         : w.add("Mul", {x(), w.real(op.getBeta())}));
      })
      .Case([&](L2NormalizationOp) {
        Name norm = w.add("ReduceL2", {x(), w.longs(-1)});
        return w.add("Div", {x(), w.add("Max", {norm, w.real(1e-6f)})});
      })
      .Case([&](BatchMatMulOp op) { return writeMatMul(w, op); })
      .Case([&](ReduceWindowOp op) { return writeWindows(w, op); })
      .Case<UnsortedSegmentMaxOp>(combine("max", -1))
      .Case<UnsortedSegmentMinOp>(combine("min", 1))
      .Case<UnsortedSegmentProdOp>(combine("mul"))
      .Case<UnsortedSegmentSumOp>(combine("add"))
      .Case<MeanOp>(reduce("ReduceMean"))
      .Case<ReduceAllOp, ReduceMinOp>(reduce("ReduceMin"))
      .Case<ReduceAnyOp, ReduceMaxOp>(reduce("ReduceMax"))
      .Case<ReduceProdOp>(reduce("ReduceProd"))
      .Case<SumOp>(reduce("ReduceSum"))
      .Case<ArgMaxOp, ArgMinOp>([&](auto op) {
        std::optional<Extents> axis = getConstantInts(op.getAxis());
        if (!axis)
          return w.refuse(" along a computed axis");
        return w.fromLongs(
            w.add(isa<ArgMaxOp>(*op) ? "ArgMax" : "ArgMin", x(),
                  {{"axis", axis->front()}, {"keepdims", int64_t(0)}}),
            op);
      })
      .Case([&](CumsumOp op) {
        return w.add("CumSum",
                     {x(), w.add("Squeeze", w.readLongList(op.getAxis()))},
                     {{"exclusive", int64_t(op.getExclusive())},
                      {"reverse", int64_t(op.getReverse())}});
      })
      .Default(std::nullopt);
}
