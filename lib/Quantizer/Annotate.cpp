//===- Annotate.cpp - The qparams that each op wants for itself -----------===//

#include "Rules.h"

#include "qopt/Quantizer/Transforms.h"

#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qopt;

static bool isWhole(Value value) {
  if (getConstant(value))
    return llvm::all_of(readReals(value), [](float element) {
      return element == std::trunc(element);
    });
  auto producer = value.getDefiningOp<QParamOpInterface>();
  return producer &&
         producer.getQParamRule().kind == QParamKind::IntegerScale &&
         producer.getQParamRule().wholeness == Wholeness::Always;
}

bool qopt::hasIntegerScale(Operation *op, const Scheme &scheme) {
  QParamRule rule = cast<QParamOpInterface>(op).getQParamRule();
  return rule.kind == QParamKind::IntegerScale &&
         (rule.wholeness == Wholeness::Always || scheme.wholeRemainders ||
          llvm::all_of(op->getOperands(), [](Value operand) {
            return !(isReal(operand) || getQType(operand)) || isWhole(operand);
          }));
}

QType qopt::getPredefinedType(MLIRContext *context,
                              std::optional<BoundedFunction> function,
                              Precision precision, const Scheme &scheme) {
  std::optional<QParam> qparam =
      function ? scheme.getPredefined(*function, precision) : std::nullopt;
  return qparam ? getQType(context, scheme.getActivationEncoding(precision),
                           *qparam)
                : nullptr;
}

QType qopt::getTrainedType(Value value, Precision precision) {
  QType type;
  if (auto dequantize = value.getDefiningOp<DequantizeOp>())
    type = getQType(dequantize.getInput());
  else if (value.hasOneUse() && isa<QuantizeOp>(*value.user_begin()))
    type = getQType(value.user_begin()->getResult(0));
  if (!type || getPrecision(type) != precision ||
      (precision == Precision::Int16 && type.getZeroPoint() != 0))
    return nullptr;
  return type;
}

bool qopt::isComputedWeight(OpOperand &operand) {
  auto weighted = dyn_cast<WeightedOpInterface>(operand.getOwner());
  return weighted && &operand == &weighted.getWeightOperand() &&
         isActivation(operand.get());
}

static QType chooseType(Value value, const Encoding &encoding,
                        const Scheme &scheme) {
  Interval range = getRange(
      value, encoding.bits > 8 ? Precision::Int16 : Precision::Int8, scheme);
  return range.isFinite()
             ? getQType(value.getContext(), encoding, encoding.choose(range))
             : nullptr;
}

static QType chooseIntegerType(Value value, const Encoding &encoding) {
  Interval range = getRange(value);
  if (!range.isFinite())
    return nullptr;
  if (encoding.formula == Formula::ONE) {
    // ONE rounds the scale and keeps the zero point, which serves if it fits.
    QParam qparam = encoding.choose(range);
    qparam.scale = std::max(1.0f, std::round(qparam.scale));
    Interval covered = encoding.getCoveredRange(qparam);
    if (covered.hull(range) == covered)
      return getQType(value.getContext(), encoding, qparam);
  }
  return getQType(value.getContext(), encoding,
                  encoding.chooseIntegerScale(range));
}

static QType chooseOperandType(OpOperand &operand, const Scheme &scheme) {
  Operation *op = operand.getOwner();
  Value value = operand.get();
  Precision precision = getPrecision(op);
  if (isComputedWeight(operand))
    return chooseType(
        value, scheme.getWeightEncoding(precision, Granularity::Layer), scheme);
  if (QType trained = getTrainedType(value, precision))
    return trained;
  if (QType produced = getPlannedType(value);
      produced && getPrecision(produced) == precision)
    return produced;
  if (Operation *producer = value.getDefiningOp())
    if (QType predefined = getPredefinedType(
            op->getContext(), getBoundedFunction(producer), precision, scheme))
      return predefined;
  Encoding encoding = scheme.getActivationEncoding(precision);
  // Rounding the divisor of a remainder would spoil every result.
  if (hasIntegerScale(op, scheme) && !scheme.wholeRemainders && isWhole(value))
    return chooseIntegerType(value, encoding);
  return chooseType(value, encoding, scheme);
}

static QType chooseResultType(OpResult result, const Scheme &scheme) {
  Operation *op = result.getOwner();
  Precision precision = getPrecision(op);
  if (QType predefined = getPredefinedType(
          op->getContext(), getBoundedFunction(op), precision, scheme))
    return predefined;
  if (QType trained = getTrainedType(result, precision))
    return trained;
  Encoding encoding = scheme.getActivationEncoding(precision);
  return hasIntegerScale(op, scheme) ? chooseIntegerType(result, encoding)
                                     : chooseType(result, encoding, scheme);
}

/// Chooses all types of `op`. Returns the first value that lacks a range.
static Value chooseTypes(Operation *op, const Scheme &scheme,
                         SmallVectorImpl<QType> &operands,
                         SmallVectorImpl<QType> &results) {
  for (OpOperand &operand : op->getOpOperands()) {
    bool isData = getRole(operand) == OperandRole::Data;
    operands.push_back(isData ? chooseOperandType(operand, scheme) : nullptr);
    if (isData && !operands.back())
      return operand.get();
  }
  for (OpResult result : op->getResults()) {
    results.push_back(isReal(result) ? chooseResultType(result, scheme)
                                     : nullptr);
    if (isReal(result) && !results.back())
      return result;
  }
  return nullptr;
}

static bool needsPlan(Operation *op) {
  return isa<QParamOpInterface>(op) && getPrecision(op) != Precision::Float32 &&
         !isPlanned(op);
}

namespace {
struct AnnotateOp : OpInterfaceRewritePattern<QParamOpInterface> {
  AnnotateOp(MLIRContext *context, const Scheme &scheme)
      : OpInterfaceRewritePattern(context), scheme(scheme) {}

  LogicalResult matchAndRewrite(QParamOpInterface op,
                                PatternRewriter &rewriter) const override {
    SmallVector<QType> operands, results;
    if (!needsPlan(op) || chooseTypes(op, scheme, operands, results))
      return failure();
    rewriter.modifyOpInPlace(op,
                             [&] { setPlannedTypes(op, operands, results); });
    return success();
  }

  const Scheme &scheme;
};
} // namespace

void qopt::populateAnnotatePatterns(RewritePatternSet &patterns,
                                    const Scheme &scheme) {
  patterns.add<AnnotateOp>(patterns.getContext(), scheme);
}

LogicalResult qopt::annotateQParams(func::FuncOp function,
                                    const Scheme &scheme) {
  if (isQuantizedModel(function))
    return success();
  for (Operation &op : function.getOps())
    erasePlannedTypes(&op);
  RewritePatternSet patterns(function.getContext());
  populateAnnotatePatterns(patterns, scheme);
  walkAndApplyPatterns(function, std::move(patterns));

  for (Operation &op : function.getOps()) {
    if (!needsPlan(&op))
      continue;
    SmallVector<QType> operands, results;
    Value missing = chooseTypes(&op, scheme, operands, results);
    InFlightDiagnostic error = emitError(missing.getLoc(), describe(missing));
    if (!isa<FileLineColLoc>(missing.getLoc()))
      return error << " has no range, since the model was not calibrated; name "
                   << "samples with --calib, or use --weights-only, which "
                   << "needs none";
    return error << " has no range; calibrate the model with data, or give it "
                 << "the attribute `"
                 << (isa<BlockArgument>(missing) ? kRangeAttr : kRangesAttr)
                 << " = array<f64: MIN, MAX>`";
  }
  return success();
}
