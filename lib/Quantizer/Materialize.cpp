//===- Materialize.cpp - Giving ops their planned types -------------------===//

#include "Rules.h"

#include "qopt/Quantizer/Transforms.h"

#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qopt;

/// Names the conversion `result` after `source`, and gives it the same range.
static Value deriveFrom(Value source, Value result, StringRef suffix) {
  if (StringRef name = getTensorName(source); !name.empty())
    setTensorName(result, name + suffix);
  if (Interval range = getRange(source); !range.empty())
    setRange(result, range);
  return result;
}

Value qopt::convertTo(OpBuilder &builder, Value value, QType type) {
  if (auto dequantize = value.getDefiningOp<DequantizeOp>();
      dequantize && getQType(dequantize.getInput()))
    value = dequantize.getInput();
  if (getQType(value) == type)
    return value;
  // Conversions directly follow their source, so they precede all its users.
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfterValue(value);
  for (Operation &next : llvm::make_range(builder.getInsertionPoint(),
                                          builder.getBlock()->end())) {
    if (!isa<QuantizeOp, DequantizeOp>(next))
      break;
    if (next.getOperand(0) == value && getQType(next.getResult(0)) == type)
      return next.getResult(0);
  }
  return deriveFrom(value,
                    QuantizeOp::create(builder, value.getLoc(),
                                       getTensorType(value).clone(type), value),
                    "_Quantize");
}

Value qopt::createDequantize(OpBuilder &builder, Value value) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfterValue(value);
  Type type = getTensorType(value).clone(builder.getF32Type());
  return deriveFrom(value,
                    DequantizeOp::create(builder, value.getLoc(), type, value),
                    "_Dequantize");
}

static Value encodeData(OpBuilder &builder, OpOperand &use, QType type,
                        const Scheme &scheme) {
  Encoding encoding = scheme.getActivationEncoding(getPrecision(type));
  // Only a constant's own range goes through ONE's nudged bounds.
  if (scheme.formula == Formula::ONE &&
      getTie(use.getOwner(), scheme) == Tie::Backward)
    encoding.formula = Formula::TFLite;
  std::vector<float> values = readReals(use.get());
  QParam qparam = getQParam(type);
  return replaceCodes(builder, use.get(), type, [&](int64_t i) {
    return encoding.encode(values[i], qparam);
  });
}

static Value encodeBias(OpBuilder &builder, WeightedOpInterface layer) {
  QType input = getQType(layer.getInputOperand().get());
  SmallVector<QParam> weights = getQParams(cast<quant::QuantizedType>(
      getElementTypeOrSelf(layer.getWeightOperand().get())));
  Value bias = layer.getBiasOperand()->get();
  std::vector<float> values = readReals(bias);
  unsigned bits = getBiasBits(getPrecision(input));
  return replaceCodes(
      builder, bias, builder.getIntegerType(bits), [&](int64_t channel) {
        return encodeBias(values[channel], getQParam(input).scale,
                          weights[channel % weights.size()].scale, bits);
      });
}

/// Returns whether the plan of `op` is whole, and its weights are quantized.
static bool isReady(Operation *op) {
  return llvm::all_of(op->getOpOperands(), [](OpOperand &use) {
    OperandRole role = getRole(use);
    if (role == OperandRole::Weights || role == OperandRole::Parameter)
      return isQuantized(use.get());
    return (role == OperandRole::Data) == bool(getPlannedType(use));
  });
}

namespace {
struct MaterializeOp : OpInterfaceRewritePattern<QParamOpInterface> {
  MaterializeOp(MLIRContext *context, const Scheme &scheme)
      : OpInterfaceRewritePattern(context), scheme(scheme) {}

  LogicalResult matchAndRewrite(QParamOpInterface op,
                                PatternRewriter &rewriter) const override {
    if (!isPlanned(op) || !isReady(op))
      return failure();
    SmallVector<Value> operands = op->getOperands();
    for (auto [use, value] : llvm::zip_equal(op->getOpOperands(), operands))
      if (QType type = getPlannedType(use))
        value = getConstant(value) ? encodeData(rewriter, use, type, scheme)
                                   : convertTo(rewriter, value, type);

    rewriter.startOpModification(op);
    op->setOperands(operands);
    if (auto layer = dyn_cast<WeightedOpInterface>(*op))
      if (OpOperand *bias = layer.getBiasOperand())
        bias->set(encodeBias(rewriter, layer));
    for (Value result : op->getResults()) {
      QType type = getPlannedType(result);
      if (!type)
        continue;
      result.setType(getTensorType(result).clone(type));
      Value real = createDequantize(rewriter, result);
      rewriter.replaceAllUsesExcept(result, real, real.getDefiningOp());
    }
    erasePlannedTypes(op);
    rewriter.finalizeOpModification(op);
    return success();
  }

  const Scheme &scheme;
};

/// quantize(dequantize(x)) and quantize(quantize(x)) become x or quantize(x).
struct FoldRequantize : OpRewritePattern<QuantizeOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(QuantizeOp op,
                                PatternRewriter &rewriter) const override {
    QType type = getQType(op);
    Value source = op.getInput();
    while (type && source.getType() != op.getType() &&
           isRedundant(source.getDefiningOp(), type))
      source = source.getDefiningOp()->getOperand(0);
    if (source.getType() == op.getType())
      rewriter.replaceOp(op, source);
    else if (source != op.getInput())
      rewriter.modifyOpInPlace(op, [&] { op.getInputMutable().set(source); });
    else
      return failure();
    return success();
  }

  /// A conversion matters if it clips what would otherwise reach `target`.
  static bool isRedundant(Operation *step, QType target) {
    if (isa_and_present<DequantizeOp>(step))
      return bool(getQType(step->getOperand(0)));
    QType middle = isa_and_present<QuantizeOp>(step)
                       ? getQType(step->getResult(0))
                       : nullptr;
    if (!middle)
      return false;
    QType source = getQType(step->getOperand(0));
    return covers(middle, getCoveredRange(target)) ||
           (source && covers(middle, getCoveredRange(source)));
  }
};
} // namespace

void qopt::populateMaterializePatterns(RewritePatternSet &patterns,
                                       const Scheme &scheme) {
  patterns.add<MaterializeOp>(patterns.getContext(), scheme);
}

void qopt::populateRequantizeFoldPatterns(RewritePatternSet &patterns) {
  patterns.add<FoldRequantize>(patterns.getContext());
}

LogicalResult qopt::materializeQParams(func::FuncOp function,
                                       const Scheme &scheme) {
  if (isQuantizedModel(function))
    return success();
  for (Operation &op : function.getOps())
    if (isPlanned(&op) && !isReady(&op))
      return emitError(op.getLoc())
             << op.getName() << " has float weights or an incomplete plan; run "
             << "--qopt-annotate and --qopt-quantize-weights first";

  RewritePatternSet patterns(function.getContext());
  populateMaterializePatterns(patterns, scheme);
  populateRequantizeFoldPatterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
  eraseDeadOps(function);
  return success();
}
