//===- Verify.cpp - Checking a quantized model against a scheme -----------===//

#include "Rules.h"

#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

static InFlightDiagnostic complain(Operation *op) {
  return emitError(op->getLoc())
         << (op->getNumResults() ? describe(op->getResult(0)) : "an op")
         << ": ";
}

static LogicalResult verifyLayer(WeightedOpInterface layer, Precision precision,
                                 const Scheme &scheme) {
  auto type = dyn_cast<quant::QuantizedType>(
      getElementTypeOrSelf(layer.getWeightOperand().get()));
  if (!type)
    return complain(layer) << "the input is quantized, but the weights are not";
  auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type);
  Encoding encoding = scheme.getWeightEncoding(
      precision, perAxis ? Granularity::Channel : Granularity::Layer);
  if (type.getStorageTypeIntegralWidth() != encoding.bits ||
      type.isSigned() != encoding.isSigned)
    return complain(layer) << "expected "
                           << (encoding.isSigned ? "int" : "uint")
                           << encoding.bits << " weights";
  if (encoding.isSymmetric && llvm::any_of(getQParams(type), [](QParam qparam) {
        return qparam.zeroPoint != 0;
      }))
    return complain(layer) << "the weights must have a zero point of 0";
  int axis = layer.getWeightLayout().channelAxis;
  if (perAxis && perAxis.getQuantizedDimension() != axis)
    return complain(layer) << "the weights must be quantized along axis "
                           << axis;
  if (perAxis && scheme.runtime && precision == Precision::UInt8)
    return complain(layer) << "uint8 weights must have a single qparam";

  // TFLite also has kernels for 16-bit activations with a 32-bit bias.
  OpOperand *bias = layer.getBiasOperand();
  if (Type element = bias ? getElementTypeOrSelf(bias->get()) : nullptr;
      element && !element.isInteger(getBiasBits(precision)) &&
      !(scheme.runtime && element.isInteger(32)))
    return complain(layer) << "expected an i" << getBiasBits(precision)
                           << " bias, but got " << element;
  return success();
}

static LogicalResult verifyResult(Operation *op, QType type, QType operand,
                                  const Scheme &scheme) {
  QType predefined = getPredefinedType(op->getContext(), getBoundedFunction(op),
                                       getPrecision(type), scheme);
  if (predefined && getQParam(predefined) != getQParam(type))
    return complain(op) << "expected the predefined " << predefined
                        << ", but got " << type;
  if (hasIntegerScale(op, scheme) &&
      type.getScale() != std::round(type.getScale()))
    return complain(op) << "expected a whole scale, but got " << type;
  if (getTie(op, scheme) != Tie::None && getQParam(type) != getQParam(operand))
    return complain(op) << "expected the operand's " << operand << ", but got "
                        << type;
  return success();
}

static LogicalResult verifyOp(Operation *op, const Scheme &scheme) {
  auto layer = dyn_cast<WeightedOpInterface>(op);
  auto parameters = dyn_cast<ChannelParameterOpInterface>(op);
  SmallVector<QType> operands;
  for (OpOperand &use : op->getOpOperands())
    if (QType type = getQType(use.get());
        type && !(layer && &use == &layer.getWeightOperand()) &&
        !(parameters && parameters.isChannelParameter(use.getOperandNumber())))
      operands.push_back(type);
  if (operands.empty() || llvm::any_of(op->getResults(), isReal))
    return success();

  Precision precision = getPrecision(operands.front());
  SmallVector<QType> results = llvm::filter_to_vector(
      llvm::map_range(op->getResults(),
                      [](Value each) { return getQType(each); }),
      [](QType type) { return bool(type); });
  for (QType type : llvm::concat<QType>(operands, results)) {
    if (getPrecision(type) != precision)
      return complain(op) << "mixes " << stringify(precision) << " with "
                          << stringify(getPrecision(type));
    if (precision == Precision::Int16 && type.getZeroPoint() != 0)
      return complain(op) << "int16 values must have a zero point of 0";
  }
  for (QType result : results)
    for (QType operand : operands)
      if (failed(verifyResult(op, result, operand, scheme)))
        return failure();
  return layer ? verifyLayer(layer, precision, scheme) : success();
}

LogicalResult qopt::verifyQuantizedModel(func::FuncOp function,
                                         const Scheme &scheme) {
  bool isValid = true;
  function.walk([&](QParamOpInterface op) {
    isValid &= succeeded(verifyOp(op, scheme));
  });
  return success(isValid);
}
