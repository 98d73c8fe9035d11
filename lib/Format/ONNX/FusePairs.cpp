//===- FusePairs.cpp - From quantize pairs to ops on codes ----------------===//

#include "Rewrites.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Transforms.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qopt;

/// Returns whether `op` is one that import puts around a layer, and that gives
/// the same result on codes.
static bool isMove(Operation *op) {
  if (auto pad = dyn_cast_if_present<PadV2Op>(op))
    return getConstant(pad.getValue()) && isReal(pad.getValue()) &&
           readReals(pad.getValue()).front() <= -kSentinelMagnitude &&
           llvm::all_of(pad->getUsers(), llvm::IsaPred<MaxPool2DOp>);
  return isa_and_present<PadOp, ReshapeOp, StridedSliceOp, TransposeOp>(op);
}

static bool isByte(Value codes) {
  QType type = getQType(codes);
  return type && type.getStorageTypeIntegralWidth() == 8;
}

/// Returns the op that dequantizes `value`, if only moves lie between.
static DequantizeOp findDequantize(Value value) {
  while (isMove(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto op = value.getDefiningOp<DequantizeOp>();
  return op && isByte(op.getInput()) ? op : nullptr;
}

/// Returns the only op that reads the elements of `value`, or null.
static Operation *getReader(Value value) {
  auto readers = llvm::make_filter_range(value.getUsers(),
                                         std::not_fn(llvm::IsaPred<ShapeOp>));
  return llvm::hasSingleElement(readers) ? *readers.begin() : nullptr;
}

/// Returns the ops from `op` to the one that quantizes its result, which comes
/// last; none unless those between are moves, and an activation that fuses.
static SmallVector<Operation *> findWayToQuantize(Operation *op) {
  SmallVector<Operation *> way{op};
  bool canFuse =
      isa<FusedActivationOpInterface>(op) && !isa<ConcatenationOp>(op);
  while (Operation *next = getReader(way.back()->getResult(0))) {
    way.push_back(next);
    if (isa<QuantizeOp>(next))
      return way;
    if (isa<ActivationOpInterface>(next) ? !std::exchange(canFuse, false)
                                         : !isMove(next) || isa<PadV2Op>(next))
      break;
  }
  return {};
}

/// Returns the codes of a value for which `findDequantize` succeeds.
static Value takeCodes(OpBuilder &builder, Value value) {
  SmallVector<Operation *> moves;
  for (; isMove(value.getDefiningOp()); value = moves.back()->getOperand(0))
    moves.push_back(value.getDefiningOp());
  Value codes = value.getDefiningOp()->getOperand(0);
  QType type = getQType(codes);
  for (Operation *move : llvm::reverse(moves)) {
    Operation *copy = builder.clone(*move);
    copy->setOperand(0, codes);
    if (auto pad = dyn_cast<PadV2Op>(copy))
      pad.getValueMutable().set(
          replaceCodes(builder, pad.getValue(), type,
                       [&](int64_t) { return type.getStorageTypeMin(); }));
    codes = copy->getResult(0);
    codes.setType(getTensorType(codes).clone(type));
  }
  return codes;
}

/// Gives `layer` the codes of its weights, if it can take their scales.
static void adoptWeights(WeightedOpInterface layer) {
  OpOperand &use = layer.getWeightOperand();
  auto dequantize = use.get().getDefiningOp<DequantizeOp>();
  if (!dequantize || !getConstant(dequantize.getInput()))
    return;
  auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(
      getElementTypeOrSelf(dequantize.getInput()));
  if (!perAxis ||
      perAxis.getQuantizedDimension() == layer.getWeightLayout().channelAxis)
    use.set(dequantize.getInput());
}

/// Returns the codes of the bias of `layer`, or null if they do not exist.
static Value takeBias(OpBuilder &builder, WeightedOpInterface layer) {
  Value bias = layer.getBiasOperand()->get();
  if (auto dequantize = bias.getDefiningOp<DequantizeOp>())
    bias = dequantize.getInput();
  if (!getConstant(bias))
    return nullptr;
  QParam input = getQParam(
      getQType(findDequantize(layer.getInputOperand().get()).getInput()));
  SmallVector<QParam> weights = getQParams(cast<quant::QuantizedType>(
      getElementTypeOrSelf(layer.getWeightOperand().get())));
  std::vector<double> codes;
  for (float value : readReals(bias)) {
    float scale = input.scale * weights[codes.size() % weights.size()].scale;
    if (!(std::abs(codes.emplace_back(std::round(double(value) / scale))) <=
          getBiasLimit(32)))
      return nullptr;
  }
  return replaceCodes(builder, bias, builder.getI32Type(),
                      [&](int64_t i) { return codes[i]; });
}

static void fuse(QParamOpInterface op) {
  if (op->getNumResults() != 1 || !isReal(op->getResult(0)))
    return;
  SmallVector<Operation *> way = findWayToQuantize(op);
  if (way.empty() || !isByte(way.back()->getResult(0)))
    return;
  auto layer = dyn_cast<WeightedOpInterface>(*op);
  OpOperand *bias = layer ? layer.getBiasOperand() : nullptr;
  auto inputs = llvm::filter_to_vector(
      llvm::make_pointer_range(op->getOpOperands()),
      [&](OpOperand *use) { return use != bias && isReal(use->get()); });
  if (inputs.empty() || !llvm::all_of(inputs, [](OpOperand *use) {
        return findDequantize(use->get());
      }))
    return;
  OpBuilder builder(op);
  if (layer) {
    auto weights = dyn_cast<quant::QuantizedType>(
        getElementTypeOrSelf(layer.getWeightOperand().get()));
    if (!weights || weights.getStorageTypeIntegralWidth() != 8)
      return;
    Value codes = bias ? takeBias(builder, layer) : nullptr;
    if (bias && !codes)
      return;
    if (bias)
      bias->set(codes);
  }
  for (OpOperand *use : inputs)
    use->set(takeCodes(builder, use->get()));

  QType type = getQType(way.back()->getResult(0));
  for (Operation *step : way) {
    Value result = step->getResult(0);
    result.setType(getTensorType(result).clone(type));
    auto activation = dyn_cast<ActivationOpInterface>(step);
    if (step == op || !(activation || step == way.back()))
      continue;
    if (activation)
      cast<FusedActivationOpInterface>(*op).setFusedKind(
          activation.getActivationKind());
    result.replaceAllUsesWith(step->getOperand(0));
    step->erase();
  }
}

void onnx::fuseQuantizePairs(func::FuncOp function) {
  function.walk(adoptWeights);
  for (WeightedOpInterface layer : function.getOps<WeightedOpInterface>())
    if (findDequantize(layer.getInputOperand().get()) &&
        findWayToQuantize(layer).empty())
      return eraseDeadOps(function);

  // Fusing erases only later ops, and the iterator reads the next one after it.
  for (Operation &op : function.getOps())
    if (auto quantizable = dyn_cast<QParamOpInterface>(op))
      fuse(quantizable);
  RewritePatternSet patterns(function.getContext());
  populateRequantizeFoldPatterns(patterns);
  (void)applyPatternsGreedily(function, std::move(patterns),
                              GreedyRewriteConfig().enableConstantCSE(false));
}
