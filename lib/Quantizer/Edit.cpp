//===- Edit.cpp - Changes to a model that is already quantized ------------===//

#include "Rules.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Quantizer/Config.h"
#include "qopt/Quantizer/Transforms.h"

#include "mlir/IR/AttrTypeSubElements.h"

using namespace mlir;
using namespace mlir::qopt;

/// Returns the same reals' codes in the other signedness.
static DenseElementsAttr flipCodes(DenseElementsAttr codes, Type flipped) {
  std::string bytes(codes.getRawData().begin(), codes.getRawData().end());
  for (char &byte : bytes)
    byte = static_cast<char>(byte ^ 0x80);
  return DenseElementsAttr::getFromRawBuffer(
      codes.getType().clone(getStorageType(flipped)),
      {bytes.data(), bytes.size()});
}

LogicalResult qopt::requantizeModel(ModuleOp module, Precision target) {
  if (target != Precision::Int8 && target != Precision::UInt8)
    return emitError(module.getLoc(),
                     "a model can be requantized only to int8 or uint8");
  auto flip = [&](Type type) -> Type {
    auto quantized = dyn_cast<quant::QuantizedType>(getElementTypeOrSelf(type));
    if (!quantized || quantized.getStorageTypeIntegralWidth() != 8 ||
        getPrecision(quantized) == target)
      return nullptr;
    return flipSignedness(quantized);
  };

  WalkResult walk = module.walk([&](Operation *op) {
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      if (Type flipped = flip(constant.getType()))
        constant.setValueAttr(flipCodes(constant.getValue(), flipped));
    } else if (auto variable = dyn_cast<VariableOp>(op)) {
      if (Type flipped = flip(variable.getType());
          flipped && variable.getInitialValueAttr())
        variable.setInitialValueAttr(
            flipCodes(variable.getInitialValueAttr(), flipped));
    } else if (isa<CustomOp>(op) &&
               (llvm::any_of(op->getOperandTypes(), flip) ||
                llvm::any_of(op->getResultTypes(), flip))) {
      emitError(op->getLoc(), "cannot change the types of a custom op");
      return WalkResult::interrupt();
    }
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();

  AttrTypeReplacer replacer;
  replacer.addReplacement([&](quant::QuantizedType type) {
    Type flipped = flip(type);
    return std::pair(flipped ? flipped : type, WalkResult::skip());
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  return success();
}

LogicalResult qopt::forceQParams(ModuleOp module, ArrayRef<std::string> forced,
                                 ArrayRef<std::string> copied) {
  llvm::StringMap<SmallVector<Value, 1>> tensors = indexTensors(module);
  auto find = [&](StringRef name) -> FailureOr<Value> {
    auto found = tensors.find(name);
    if (found == tensors.end() || !isQuantized(found->second.front()))
      return emitError(module.getLoc())
             << "no quantized tensor is named '" << name << "'";
    return found->second.front();
  };
  auto force = [&](StringRef name, double scale,
                   int64_t zeroPoint) -> LogicalResult {
    FailureOr<Value> value = find(name);
    if (failed(value))
      return failure();
    auto old = cast<quant::QuantizedType>(getElementTypeOrSelf(*value));
    Encoding encoding{old.getStorageTypeIntegralWidth(), old.isSigned()};
    QParam qparam{static_cast<float>(scale), zeroPoint};
    if (!std::isnormal(qparam.scale) || scale < 0 ||
        zeroPoint < encoding.getMin() || zeroPoint > encoding.getMax())
      return emitError(module.getLoc())
             << "'" << name << "' needs a positive scale and a zero point from "
             << encoding.getMin() << " to " << encoding.getMax();
    value->setType(getTensorType(*value).clone(
        getQType(module.getContext(), encoding, qparam)));
    return success();
  };

  for (StringRef entry : forced) {
    auto [name, numbers] = entry.rsplit('=');
    double scale;
    int64_t zeroPoint;
    if (numbers.split(':').first.getAsDouble(scale) ||
        numbers.split(':').second.getAsInteger(10, zeroPoint))
      return emitError(module.getLoc())
             << "expected NAME=SCALE:ZERO_POINT, but got '" << entry << "'";
    if (failed(force(name, scale, zeroPoint)))
      return failure();
  }
  for (StringRef entry : copied) {
    auto [name, sourceName] = entry.split('=');
    FailureOr<Value> source = find(sourceName);
    if (failed(source))
      return failure();
    QType type = getQType(*source);
    if (!type)
      return emitError(module.getLoc())
             << "'" << sourceName << "' has a qparam for each channel";
    if (failed(force(name, type.getScale(), type.getZeroPoint())))
      return failure();
  }
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      updateSignature(function);
  return success();
}

static Value dequantizeBias(OpBuilder &builder, WeightedOpInterface layer,
                            QType input) {
  Value bias = layer.getBiasOperand()->get();
  SmallVector<QParam> weights = getQParams(cast<quant::QuantizedType>(
      getElementTypeOrSelf(layer.getWeightOperand().get())));
  std::vector<float> values;
  for (const APInt &code : getConstant(bias).getValues<APInt>()) {
    float scale =
        getQParam(input).scale * weights[values.size() % weights.size()].scale;
    values.push_back(QParam{scale, 0}.dequantize(code.getSExtValue()));
  }
  return replaceReals(builder, bias, values);
}

/// Makes `value` a float. If `isRounded`, its users see it on its old grid.
static void makeReal(OpBuilder &builder, Value value, bool isRounded,
                     DenseMap<Value, Value> &reals) {
  QType type = getQType(value);
  if (!type)
    return;
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(value.getUses()));
  RankedTensorType quantized = getTensorType(value);
  value.setType(quantized.clone(builder.getF32Type()));
  // The users still see codes, until each is converted in its turn.
  builder.setInsertionPointAfterValue(value);
  Value codes = QuantizeOp::create(builder, value.getLoc(), quantized, value);
  if (StringRef name = getTensorName(value); !name.empty())
    setTensorName(codes, name + "_Quantize");
  reals[codes] = isRounded ? createDequantize(builder, codes) : value;
  for (OpOperand *use : uses)
    use->set(codes);
}

void qopt::fakeQuantizeModel(func::FuncOp function) {
  OpBuilder builder(function);
  SmallVector<Operation *> ops(llvm::make_pointer_range(function.getOps()));
  DenseMap<Value, Value> reals;
  auto getReal = [&](Value value) {
    if (!isa<RankedTensorType>(value.getType()) || !isQuantized(value))
      return value;
    Value &real = reals[value];
    if (!real)
      real = getConstant(value) ? replaceReals(builder, value, readReals(value))
                                : createDequantize(builder, value);
    return real;
  };

  for (Value argument : function.getArguments())
    makeReal(builder, argument, /*isRounded=*/true, reals);
  for (Operation *op : ops) {
    // An op that has no float form goes on reading and writing codes.
    if (!isa<QParamOpInterface, QuantizeOp, func::ReturnOp>(op))
      continue;
    if (auto layer = dyn_cast<WeightedOpInterface>(op)) {
      QType input = getQType(layer.getInputOperand().get());
      OpOperand *bias = layer.getBiasOperand();
      if (input && bias && !getConstant(bias->get()))
        continue;
      if (input && bias)
        bias->set(dequantizeBias(builder, layer, input));
    }
    bool keepsGrid =
        isPropagating(op) && op->getNumResults() > 0 &&
        cast<QParamOpInterface>(op).getQParamRule().tie != TieKind::Kernel;
    for (OpOperand &use : op->getOpOperands()) {
      if (QType type = getQType(use.get()); type && keepsGrid)
        keepsGrid = type == getQType(op->getResult(0));
      use.set(getReal(use.get()));
    }
    if (!isa<QuantizeOp>(op))
      for (Value result : op->getResults())
        makeReal(builder, result, !keepsGrid, reals);
  }
  updateSignature(function);
  eraseDeadOps(function);
}
