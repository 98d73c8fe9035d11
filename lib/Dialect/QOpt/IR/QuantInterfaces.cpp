//===- QuantInterfaces.cpp - How ops quantize -----------------------------===//

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.h"

using namespace mlir;
using namespace mlir::qopt;

#include "qopt/Dialect/QOpt/IR/QuantInterfaces.cpp.inc"

Interval qopt::getBounds(FusedKind kind) {
  switch (kind) {
  case FusedKind::None:
    return Interval::everything();
  case FusedKind::Relu:
    return {0, Interval::kInfinity};
  case FusedKind::Relu6:
    return {0, 6};
  case FusedKind::ReluN1To1:
  case FusedKind::Tanh:
    return {-1, 1};
  case FusedKind::SignBit:
    return {0, 1};
  }
  llvm_unreachable("unknown activation");
}

Interval qopt::getBounds(BoundedFunction function) {
  switch (function) {
  case BoundedFunction::Logistic:
  case BoundedFunction::Softmax:
    return {0, 1};
  case BoundedFunction::Tanh:
  case BoundedFunction::L2Normalize:
    return {-1, 1};
  case BoundedFunction::LogSoftmax:
    return {-Interval::kInfinity, 0};
  }
  llvm_unreachable("unknown function");
}

FusedKind qopt::getFusedKindOf(Operation *op) {
  auto fused = dyn_cast<FusedActivationOpInterface>(op);
  return fused ? fused.getFusedKind() : FusedKind::None;
}

OpOperand &WeightedOpInterface::getInputOperand() {
  return (*this)->getOpOperand(getWeightLayout().input);
}

OpOperand &WeightedOpInterface::getWeightOperand() {
  return (*this)->getOpOperand(getWeightLayout().weights);
}

OpOperand *WeightedOpInterface::getBiasOperand() {
  int index = getWeightLayout().bias;
  if (index < 0 || index >= static_cast<int>((*this)->getNumOperands()))
    return nullptr;
  return &(*this)->getOpOperand(index);
}

LogicalResult WeightedOpInterface::assignBias(Value bias) {
  if (OpOperand *operand = getBiasOperand()) {
    operand->set(bias);
    return success();
  }
  int index = getWeightLayout().bias;
  if (index != static_cast<int>((*this)->getNumOperands()))
    return failure();
  (*this)->insertOperands(index, bias);
  return success();
}
