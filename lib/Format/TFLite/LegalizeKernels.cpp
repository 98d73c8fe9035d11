//===- LegalizeKernels.cpp - What TFLite's kernels can compute ------------===//

// A runtime's profile says which kernels exist. What they assume of their
// operands is common to all runtimes.

#include "Legalize.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Annotations.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;
using quant::QuantizedType;
using quant::UniformQuantizedPerAxisType;
using quant::UniformQuantizedType;

static QuantizedType getQuantizedType(Value value) {
  return dyn_cast<QuantizedType>(getElementTypeOrSelf(value));
}

static unsigned getWidth(Value value) {
  return getQuantizedType(value).getStorageTypeIntegralWidth();
}

static bool isPerAxis(Value value) {
  return isa<UniformQuantizedPerAxisType>(getElementTypeOrSelf(value));
}

static bool isSymmetric(QuantizedType type) {
  if (auto perAxis = dyn_cast<UniformQuantizedPerAxisType>(type))
    return llvm::all_of(perAxis.getZeroPoints(), std::logical_not());
  return cast<UniformQuantizedType>(type).getZeroPoint() == 0;
}

//===----------------------------------------------------------------------===//
// Conversions around an op
//===----------------------------------------------------------------------===//

void tflite::redirect(Value result, Operation *replacement) {
  result.replaceAllUsesExcept(replacement->getResult(0), replacement);
  if (StringRef name = getTensorName(result); !name.empty()) {
    setTensorName(replacement->getResult(0), name);
    setTensorName(result, "");
  }
}

/// Makes `result` have `type`, and converts it back for its users.
static void retypeResult(Value result, Type type) {
  OpBuilder builder(result.getContext());
  builder.setInsertionPointAfterValue(result);
  RankedTensorType original = getTensorType(result);
  result.setType(original.clone(type));
  redirect(result,
           QuantizeOp::create(builder, result.getLoc(), original, result));
}

static Value dequantize(OpBuilder &builder, Location loc, Value value) {
  RankedTensorType type = getTensorType(value);
  if (DenseElementsAttr codes = getConstant(value))
    return ConstantOp::create(builder, value.getLoc(),
                              dequantizeElements(codes, type));
  return DequantizeOp::create(builder, loc, type.clone(builder.getF32Type()),
                              value);
}

/// Returns the real values of the constant bias of a quantized layer.
static DenseElementsAttr dequantizeBias(WeightedOpInterface layer) {
  double inputScale = cast<UniformQuantizedType>(
                          getQuantizedType(layer.getInputOperand().get()))
                          .getScale();
  QuantizedType weights = getQuantizedType(layer.getWeightOperand().get());
  DenseElementsAttr codes = getConstant(layer.getBiasOperand()->get());
  SmallVector<float> values;
  for (auto [channel, code] : llvm::enumerate(codes.getValues<APInt>())) {
    auto perAxis = dyn_cast<UniformQuantizedPerAxisType>(weights);
    double scale = perAxis ? perAxis.getScales()[channel]
                           : cast<UniformQuantizedType>(weights).getScale();
    values.push_back(code.getSExtValue() * inputScale * scale);
  }
  return DenseElementsAttr::get(
      codes.getType().clone(weights.getExpressedType()), ArrayRef(values));
}

void tflite::computeInFloat(Operation *op) {
  OpBuilder builder(op);
  auto layer = dyn_cast<WeightedOpInterface>(op);
  OpOperand *bias = layer ? layer.getBiasOperand() : nullptr;
  if (bias && isQuantized(layer.getInputOperand().get()) &&
      getConstant(bias->get()))
    bias->set(ConstantOp::create(builder, bias->get().getLoc(),
                                 dequantizeBias(layer)));
  for (OpOperand &operand : op->getOpOperands())
    if (isQuantized(operand.get()))
      operand.set(dequantize(builder, op->getLoc(), operand.get()));
  for (Value result : op->getResults())
    if (isQuantized(result))
      retypeResult(result, builder.getF32Type());
}

/// Kernels that copy codes ignore qparams, so each must be the same.
static void unifyQParams(Operation *op) {
  auto data = llvm::filter_to_vector(
      llvm::make_pointer_range(op->getOpOperands()),
      [](OpOperand *operand) { return isQuantized(operand->get()); });
  if (data.size() == 1) {
    Type type = getElementTypeOrSelf(data.front()->get());
    for (Value result : op->getResults())
      if (isQuantized(result) && getElementTypeOrSelf(result) != type)
        retypeResult(result, type);
    return;
  }
  OpBuilder builder(op);
  Type type = getElementTypeOrSelf(op->getResult(0));
  for (OpOperand *operand : data) {
    Value value = operand->get();
    if (getElementTypeOrSelf(value) != type)
      operand->set(QuantizeOp::create(builder, op->getLoc(),
                                      getTensorType(value).clone(type), value));
  }
}

/// Moves the fused activation of a float op into an op of its own.
static void splitActivation(FusedActivationOpInterface op) {
  static constexpr StringLiteral kNames[] = {
      ReluOp::getOperationName(), ReluN1To1Op::getOperationName(),
      Relu6Op::getOperationName(), TanhOp::getOperationName()};
  OpBuilder builder(op.getContext());
  builder.setInsertionPointAfter(op);
  Value result = op->getResult(0);
  StringRef name = kNames[llvm::to_underlying(op.getFusedKind()) - 1];
  redirect(result, builder.create(op.getLoc(), builder.getStringAttr(name),
                                  result, result.getType()));
  op.setFusedKind(FusedKind::None);
}

//===----------------------------------------------------------------------===//
// Which kernels exist
//===----------------------------------------------------------------------===//

KernelTypes tflite::getKernelType(Value value) {
  QuantizedType type = getQuantizedType(value);
  if (!type)
    return getElementTypeOrSelf(value).isInteger() ? KernelTypes::Integer
                                                   : KernelTypes::Float;
  if (getWidth(value) == 8)
    return type.isSigned() ? KernelTypes::Int8 : KernelTypes::UInt8;
  return getWidth(value) == 16 && type.isSigned() && isSymmetric(type)
             ? KernelTypes::Int16
             : KernelTypes::None;
}

/// Returns whether the result has the qparam that the kernel assumes.
static bool hasAssumedQParam(BoundedFunction function, Value result) {
  auto type = cast<UniformQuantizedType>(getQuantizedType(result));
  int64_t least = type.isSigned() ? -128 : 0;
  std::pair<double, int64_t> assumed = {0x1p-7, least + 128};
  if (function == BoundedFunction::LogSoftmax)
    assumed = {0x1p-4, least + 255};
  if (function == BoundedFunction::Logistic ||
      function == BoundedFunction::Softmax)
    assumed = {0x1p-8, least};
  if (getWidth(result) == 16)
    assumed = {0x1p-15, 0};
  else if (function == BoundedFunction::Tanh)
    return true;
  double tolerance = function == BoundedFunction::Softmax ? 1e-3 : 0;
  return type.getZeroPoint() == assumed.second &&
         std::abs(type.getScale() / assumed.first - 1) <= tolerance;
}

static double getScale(Value value) {
  return cast<UniformQuantizedType>(getQuantizedType(value)).getScale();
}

/// Returns whether the multiplier is below one, for the kernels that need that.
static bool hasScalesInReach(Operation *op) {
  auto getCoarser = [&] {
    return std::max(getScale(op->getOperand(0)), getScale(op->getOperand(1)));
  };
  if (isa<EqualOp, GreaterEqualOp, GreaterOp, LessEqualOp, LessOp, NotEqualOp>(
          op))
    return getCoarser() < 1;
  Value result = op->getResult(0);
  if (isa<HardSwishOp>(op))
    return getScale(op->getOperand(0)) / 128 < getScale(result);
  if (isa<SquaredDifferenceOp>(op))
    return std::pow(2 * getCoarser(), 2) < 0x1p14 * getScale(result);
  if (!isa<AddOp, SubOp>(op) || op->hasAttr("pot_scale"))
    return true;
  return 2 * getCoarser() <
         (getWidth(result) == 16 ? 0x1p15 : 0x1p20) * getScale(result);
}

/// Returns whether the codes of an activation's bounds fit `i32`. Those of a
/// tensor that calibration saw only zeros in may not.
static bool hasBoundsInReach(Operation *op) {
  auto activation = dyn_cast<ActivationOpInterface>(op);
  double bound = getBounds(activation ? activation.getActivationKind()
                                      : getFusedKindOf(op))
                     .max;
  return std::isinf(bound) || bound < 0x1p30 * getScale(op->getResult(0));
}

static bool hasIntegerKernel(Operation *op, Value data,
                             const RuntimeProfile &runtime) {
  KernelTypes type = getKernelType(data);
  if (!runtime.hasKernel(op, type) || getFusedKindOf(op) == FusedKind::Tanh)
    return false;
  if (isa<ConcatenationOp>(op) && getFusedKindOf(op) != FusedKind::None)
    return false;
  auto isAlike = [&](Value value) {
    return !isQuantized(value) ||
           (!isPerAxis(value) && getKernelType(value) == type);
  };
  if (!isa<WeightedOpInterface, BatchMatMulOp>(op) &&
      !llvm::all_of(op->getOperands(), isAlike))
    return false;
  // Two kernels give a result of another width.
  Value result = op->getResult(0);
  if (!isAlike(result))
    return (isa<SoftmaxOp>(op) && getWidth(result) == 16 &&
            getScale(result) == 0x1p-16) ||
           (isa<MulOp>(op) && type == KernelTypes::Int16 &&
            getWidth(result) == 8);
  if (std::optional<BoundedFunction> function = getBoundedFunction(op))
    return hasAssumedQParam(*function, result);
  return hasScalesInReach(op) && hasBoundsInReach(op);
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

static LogicalResult refuse(Operation *op, const Twine &reason) {
  return emitError(op->getLoc())
         << "TFLite cannot run " << op->getName() << " " << reason
         << "; export the model as .circle, or choose another scheme";
}

static LogicalResult legalizeIntegerLayer(WeightedOpInterface layer) {
  Value input = layer.getInputOperand().get(),
        weights = layer.getWeightOperand().get();
  QuantizedType weightType = getQuantizedType(weights);
  if (getWidth(weights) == 16)
    return refuse(layer, "with 16-bit weights");
  if (weightType.isSigned() != getQuantizedType(input).isSigned())
    return refuse(layer, "with an input and weights of different signedness");
  if (!weightType.isSigned() && (isPerAxis(weights) || getWidth(weights) != 8))
    return refuse(
        layer,
        "with unsigned weights that are narrow or quantized per channel");
  if (weightType.isSigned() && !isSymmetric(weightType) &&
      (!isa<FullyConnectedOp>(layer) || isPerAxis(weights) ||
       getWidth(input) != 8))
    return refuse(layer, "with signed weights whose zero point is not 0");

  OpOperand *bias = layer.getBiasOperand();
  if (!bias)
    return success();
  bool isWide = getElementTypeOrSelf(bias->get()).isInteger(64);
  if (isWide && getWidth(input) == 8)
    return refuse(layer, "with 8-bit data and a 64-bit bias");
  if (!isWide && getWidth(input) == 16 && isa<DepthwiseConv2DOp>(layer)) {
    OpBuilder builder(layer);
    bias->set(builder.createOrFold<CastOp>(
        bias->get().getLoc(),
        getTensorType(bias->get()).clone(builder.getI64Type()), bias->get()));
  }
  return success();
}

/// TFLite Micro dequantizes every channel by the first one's scale, and reports
/// nothing. So a float layer gets weights with one scale, and its result is
/// multiplied by each channel's share of that.
static void moveScalesToResult(WeightedOpInterface layer) {
  OpOperand &use = layer.getWeightOperand();
  auto type =
      dyn_cast<UniformQuantizedPerAxisType>(getElementTypeOrSelf(use.get()));
  DenseElementsAttr codes = getConstant(use.get());
  if (!type || !codes || !isSymmetric(type) ||
      type.getQuantizedDimension() != layer.getWeightLayout().channelAxis)
    return;
  OpBuilder builder(layer);
  Location loc = layer.getLoc();
  double largest = *llvm::max_element(type.getScales());
  // A dead channel's share must not take its bias to infinity.
  auto shares = llvm::map_to_vector(type.getScales(), [&](double scale) {
    return static_cast<float>(std::max(scale / largest, 0x1p-60));
  });
  Value factors = createVector(builder, loc, shares);
  StringRef name = getTensorName(use.get());
  use.set(ConstantOp::create(
      builder, loc,
      getTensorType(use.get()).clone(UniformQuantizedType::get(
          type.getFlags(), type.getStorageType(), type.getExpressedType(),
          largest, 0, type.getStorageTypeMin(), type.getStorageTypeMax())),
      codes));
  if (!name.empty())
    setTensorName(use.get(), name);
  if (OpOperand *bias = layer.getBiasOperand())
    bias->set(builder.createOrFold<DivOp>(loc, bias->get().getType(),
                                          bias->get(), factors));

  auto function = cast<FusedActivationOpInterface>(*layer);
  if (function.getFusedKind() == FusedKind::Tanh)
    splitActivation(function);
  Value result = layer->getResult(0);
  builder.setInsertionPointAfter(layer);
  auto product = MulOp::create(builder, loc, result.getType(), result, factors);
  product.setFusedKind(function.getFusedKind());
  function.setFusedKind(FusedKind::None);
  redirect(result, product);
}

/// A float op that reads int8 weights directly also rounds its input. Any other
/// reads its weights through a dequantize op.
static LogicalResult legalizeFloatWeights(Operation *op,
                                          const RuntimeProfile &runtime) {
  for (OpOperand &operand : op->getOpOperands()) {
    Value weights = operand.get();
    if (!isQuantized(weights))
      continue;
    bool hasHybridKernel =
        isa<Conv2DOp, FullyConnectedOp, TransposeConvOp>(op) ||
        (isa<DepthwiseConv2DOp>(op)
             ? isPerAxis(weights)
             : isa<BatchMatMulOp>(op) && !isPerAxis(weights));
    if (runtime.hasDynamicRange && hasHybridKernel &&
        op->hasAttr(kDynamicRangeAttr) &&
        getKernelType(weights) == KernelTypes::Int8 &&
        isSymmetric(getQuantizedType(weights)))
      continue;
    if (auto layer = dyn_cast<WeightedOpInterface>(op);
        layer && &operand == &layer.getWeightOperand())
      moveScalesToResult(layer);
    weights = operand.get();
    OpBuilder builder(op);
    if (!isa<WeightedOpInterface, BatchMatMulOp>(op))
      operand.set(dequantize(builder, op->getLoc(), weights));
    else if (isPerAxis(weights) && getWidth(weights) == 16)
      return refuse(op, "with 16-bit weights that are quantized per channel");
    else
      operand.set(DequantizeOp::create(
          builder, op->getLoc(),
          getTensorType(weights).clone(builder.getF32Type()), weights));
  }
  return success();
}

/// Returns whether the float kernel of a lookup or a recurrent layer reads each
/// quantized operand as it is meant.
static bool hasHybridWeights(Operation *op) {
  return llvm::all_of(op->getOperands(), [&](Value weights) {
    QuantizedType type = getQuantizedType(weights);
    return !type || (type.isSigned() && isSymmetric(type) &&
                     (isa<EmbeddingLookupOp>(op)
                          ? getWidth(weights) <= 8
                          : getWidth(weights) == 8 && !isPerAxis(weights)));
  });
}

static void narrowIndices(OpOperand &use) {
  OpBuilder builder(use.getOwner());
  if (std::optional<Extents> values = getConstantInts(use.get());
      values && getElementTypeOrSelf(use.get()).isInteger(64))
    use.set(
        createInts(builder, use.get().getLoc(), *values, getShape(use.get())));
}

LogicalResult tflite::legalizeForKernels(Operation *op,
                                         const RuntimeProfile &runtime) {
  if (auto quantize = dyn_cast<QuantizeOp>(op)) {
    Value input = quantize.getInput();
    if (!runtime.widensCodes && isQuantized(input) &&
        getWidth(input) != getWidth(quantize) &&
        !(getKernelType(input) == KernelTypes::Int16 &&
          getKernelType(quantize) == KernelTypes::Int8)) {
      OpBuilder builder(op);
      op->setOperand(0, dequantize(builder, op->getLoc(), input));
    }
    return success();
  }
  if (isa<EmbeddingLookupOp, LstmOp, RnnOp, SvdfOp>(op) &&
      !isQuantized(op->getResult(0))) {
    if (!runtime.hasDynamicRange || !hasHybridWeights(op))
      computeInFloat(op);
    return success();
  }
  if (runtime.isMicro && isa<GatherNdOp, GatherOp, PadOp, PadV2Op>(op))
    narrowIndices(op->getOpOperand(1));
  // These take their types as they come.
  if (!isa<ShapeRuleOpInterface>(op) ||
      isa<CastOp, DequantizeOp, DetectionPostProcessOp, LstmOp, RankOp, RnnOp,
          ShapeOp, SvdfOp>(op))
    return success();

  auto layer = dyn_cast<WeightedOpInterface>(op);
  auto real = llvm::find_if(op->getOperands(), [](Value operand) {
    return isTensorOf(operand.getType(), ElementKinds::Weight);
  });
  Value data = layer                       ? layer.getInputOperand().get()
               : real != op->operand_end() ? *real
                                           : Value();
  if (data && isQuantized(data)) {
    if (layer && getKernelType(data) == KernelTypes::None)
      return refuse(
          op, "on 16-bit data whose zero point is not 0, or on narrow data");
    if (!hasIntegerKernel(op, data, runtime))
      computeInFloat(op);
    else if (layer)
      return legalizeIntegerLayer(layer);
    else if ((isPropagating(op) || (runtime.isMicro && isa<Relu6Op>(op))) &&
             !(isa<ConcatenationOp>(op) &&
               getKernelType(data) == KernelTypes::UInt8))
      unifyQParams(op);
  } else if (failed(legalizeFloatWeights(op, runtime))) {
    return failure();
  }

  // Kernels would skip a tanh silently, and concatenation refuses any function.
  FusedKind fused = getFusedKindOf(op);
  if (getElementTypeOrSelf(op->getResult(0)).isF32() &&
      (fused == FusedKind::Tanh ||
       (fused != FusedKind::None && isa<ConcatenationOp>(op))))
    splitActivation(cast<FusedActivationOpInterface>(op));
  return success();
}
