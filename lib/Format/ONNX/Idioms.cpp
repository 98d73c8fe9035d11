//===- Idioms.cpp - What exporters spell out ------------------------------===//

#include "Rewrites.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

/// Exporters round their constants in different ways.
static bool isNear(Value value, double number) {
  auto elements = dyn_cast_if_present<DenseFPElementsAttr>(getConstant(value));
  return elements && elements.size() == 1 &&
         std::abs(elements.getSplatValue<float>() - number) < 1e-5;
}

/// Returns `x` if `value` is `OpT(x, number)`; otherwise null.
template <typename OpT>
static Value peel(Value value, double number) {
  OpT op = value ? value.getDefiningOp<OpT>() : nullptr;
  if (op && isNear(op.getRhs(), number))
    return op.getLhs();
  return op && !isa<DivOp>(*op) && isNear(op.getLhs(), number) ? op.getRhs()
                                                               : nullptr;
}

static Value peelDivisor(Value value, double number) {
  Value x = peel<DivOp>(value, number);
  return x ? x : peel<MulOp>(value, 1 / number);
}

template <typename OpT>
static Value peel(Value value) {
  OpT op = value ? value.getDefiningOp<OpT>() : nullptr;
  return op ? op.getInput() : nullptr;
}

/// Returns `x` if `gate` is `erf(x / sqrt(2)) + 1`.
static Value matchErrorGate(Value gate) {
  return peelDivisor(peel<ErfOp>(peel<AddOp>(gate, 1)), llvm::numbers::sqrt2);
}

/// Returns `x` if `lhs * rhs` is its GELU, less a half if that `isOutside`.
static Value matchGelu(Value lhs, Value rhs, bool isOutside) {
  if (isOutside)
    return matchErrorGate(rhs) == lhs ? lhs : nullptr;
  if (matchErrorGate(peelDivisor(rhs, 2)) == lhs)
    return lhs;
  Value x = peelDivisor(lhs, 2);
  return matchErrorGate(rhs) == x ? x : nullptr;
}

static bool isHardSwish(Value x, Value gate) {
  return peelDivisor(peel<AddOp>(peel<Relu0To1Op>(gate), 0.5), 6) == x;
}

template <typename OpT>
static void replace(MulOp op, Value x) {
  OpBuilder builder(op);
  Operation *activation = OpT::create(builder, op.getLoc(), op.getType(), x);
  activation->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->replaceAllUsesWith(activation);
}

static void recognizeActivation(MulOp op) {
  Value halved = peel<MulOp>(op, 0.5);
  auto inner = halved ? halved.getDefiningOp<MulOp>() : nullptr;
  MulOp product = inner ? inner : op;
  for (unsigned first : {0, 1}) {
    Value lhs = product.getOperand(first), rhs = product.getOperand(!first);
    if (Value x = matchGelu(lhs, rhs, /*isOutside=*/bool(inner));
        x && x.getType() == op.getType())
      return replace<GeluOp>(op, x);
    if (!inner && isHardSwish(lhs, rhs) && lhs.getType() == op.getType())
      return replace<HardSwishOp>(op, lhs);
  }
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// Returns whether `scores` are products plus masks of finite numbers.
static bool areFinite(Value scores) {
  SetVector<Value> terms;
  terms.insert(scores);
  for (size_t i = 0; i < terms.size(); ++i) {
    Operation *op = terms[i].getDefiningOp();
    if (!isReal(terms[i]) || isa_and_present<BatchMatMulOp>(op))
      continue;
    if (DenseElementsAttr elements = getConstant(terms[i])) {
      if (!llvm::all_of(elements.getValues<float>(),
                        [](float each) { return std::isfinite(each); }))
        return false;
    } else if (isa_and_present<BroadcastToOp, ReshapeOp, SelectOp,
                               StridedSliceOp>(op) ||
               (isa_and_present<AddOp>(op) && i == 0)) {
      terms.insert_range(op->getOperands());
    } else {
      return false;
    }
  }
  return true;
}

/// PyTorch replaces the NaN that a softmax gives for a row of minus infinity,
/// even where there can be no such row.
static void dropNaNGuard(SelectOp op) {
  auto softmax = op.getOnFalse().getDefiningOp<SoftmaxOp>();
  Value isNumber = peel<LogicalNotOp>(op.getCondition());
  auto test = isNumber ? isNumber.getDefiningOp<EqualOp>() : nullptr;
  if (softmax && test && test.getLhs() == softmax && test.getRhs() == softmax &&
      softmax.getType() == op.getType() && areFinite(softmax.getInput()))
    op->replaceAllUsesWith(softmax);
}

/// Returns the value that `value` rearranges, as far as nothing else reads it.
static Value skipMoves(Value value) {
  while (value.hasOneUse() &&
         isa_and_present<ReshapeOp, TransposeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Returns the op that multiplies an operand of a product by one number.
static MulOp findScaling(Value operand) {
  auto op = skipMoves(operand).getDefiningOp<MulOp>();
  DenseElementsAttr factor = op ? getConstant(op.getRhs()) : nullptr;
  return factor && factor.size() == 1 && op->hasOneUse() && isReal(op) &&
                 op.getLhs().getType() == op.getType()
             ? op
             : nullptr;
}

/// PyTorch scales both queries and keys, once their heads are apart. One factor
/// will do, and right after the layer that can absorb it.
static void mergeScalings(BatchMatMulOp op) {
  MulOp queries = findScaling(op.getLhs()), keys = findScaling(op.getRhs());
  if (!queries)
    return;
  float factor = readReals(queries.getRhs()).front();
  if (keys) {
    factor *= readReals(keys.getRhs()).front();
    keys->replaceAllUsesWith(ValueRange(keys.getLhs()));
    keys.erase();
  }
  Value source = skipMoves(queries.getLhs());
  OpBuilder builder(op);
  if (source.hasOneUse()) {
    queries->replaceAllUsesWith(ValueRange(queries.getLhs()));
    queries.getLhsMutable().set(source);
    queries.getResult().setType(getTensorType(source));
    source.replaceAllUsesExcept(queries, queries);
    builder.setInsertionPointAfterValue(source);
    if (builder.getInsertionPoint() != queries->getIterator())
      queries->moveBefore(builder.getBlock(), builder.getInsertionPoint());
  }
  builder.setInsertionPoint(queries);
  queries.getRhsMutable().set(ConstantOp::create(
      builder, queries.getLoc(),
      DenseElementsAttr::get(RankedTensorType::get({}, builder.getF32Type()),
                             factor)));
}

void onnx::simplifyIdioms(func::FuncOp function) {
  function.walk(recognizeActivation);
  function.walk(dropNaNGuard);
  // Importing a reshape leaves unused reads of extents, which count as uses.
  eraseDeadOps(function);
  function.walk(mergeScalings);
}
