//===- OpVersions.cpp - The version that each operator needs --------------===//

// A runtime refuses a version that it does not know, which is how an old one
// declines features that came after it.

#include "OpTable.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;

static bool isStoredIn(Value value, unsigned width) {
  return value &&
         getStorageType(getElementTypeOrSelf(value)).isSignlessInteger(width);
}

static bool isPerAxis(Value value) {
  return isa<quant::UniformQuantizedPerAxisType>(getElementTypeOrSelf(value));
}

/// Returns the value whose type selects the kernel of `op`.
static Value getData(Operation *op) {
  if (isa<QuantizeOp>(op))
    return op->getResult(0);
  const auto data = llvm::find_if(op->getOperands(), isQuantized);
  if (auto layer = dyn_cast<WeightedOpInterface>(op))
    return layer.getInputOperand().get();
  if (data != op->operand_end())
    return *data;
  return op->getNumOperands() ? op->getOperand(isa<SplitOp, SelectOp>(op))
                              : Value();
}

/// Returns the version that brought the newest feature in use by `op`.
static int getFeatureVersion(Operation *op) {
  Value data = getData(op);
  if (!data)
    return 1;
  size_t rank = getShape(data).size();
  bool isHybrid = op->getNumOperands() > 1 && isQuantized(op->getOperand(1)) &&
                  getElementTypeOrSelf(op->getOperand(0)).isF32();
  bool hasInt4 = op->getNumOperands() > 1 && isStoredIn(op->getOperand(1), 4);
  bool hasBiasType = isStoredIn(data, 16) && op->getNumOperands() > 2;
  auto newest = [](std::initializer_list<std::pair<bool, int>> features) {
    int version = 1;
    for (auto [isUsed, since] : features)
      version = std::max(version, isUsed ? since : 1);
    return version;
  };
  return llvm::TypeSwitch<Operation *, int>(op)
      .Case([&](Conv2DOp conv) {
        int64_t channels = getShape(data)[3];
        return newest({{isHybrid, isPerAxis(conv.getWeights()) ? 5 : 2},
                       {channels > getShape(conv.getWeights())[3], 6},
                       {hasInt4, 7},
                       {hasBiasType, 8}});
      })
      .Case([&](DepthwiseConv2DOp conv) {
        return newest({{*llvm::max_element(conv.getDilations()) > 1, 2},
                       {isHybrid, 6},
                       {hasInt4, 7}});
      })
      .Case([&](FullyConnectedOp layer) {
        return newest({{isHybrid, layer.getAsymmetricInputs() ? 9 : 3},
                       {layer.getKeepNumDims(), 5},
                       {hasInt4, 10},
                       {hasBiasType, 11},
                       {isHybrid && isPerAxis(layer.getWeights()), 12}});
      })
      .Case([&](TransposeConvOp conv) {
        return newest({{!!conv.getBias(), 3},
                       {conv.getActivation() != Activation::None, 4},
                       {hasBiasType && conv.getBias(), 5}});
      })
      .Case<ResizeBilinearOp, ResizeNearestNeighborOp>([&](auto resize) {
        bool isNearest = isa<ResizeNearestNeighborOp>(op);
        return newest({{resize.getHalfPixelCenters(), 3},
                       {isNearest && resize.getAlignCorners(), 3}});
      })
      .Case([&](StridedSliceOp slice) {
        return newest({{rank > 4, 4},
                       {slice.getEllipsisMask() || slice.getNewAxisMask(), 6},
                       {slice.getOffset(), 8}});
      })
      .Case([&](GatherOp gather) { return gather.getBatchDims() ? 5 : 1; })
      .Case<PadOp, PadV2Op>([&](auto) { return rank > 4 ? 4 : 1; })
      .Case([&](SliceOp) { return rank > 4 ? 5 : 1; })
      .Case([&](SubOp) { return rank > 4 ? 3 : 1; })
      .Case([&](TransposeOp) { return newest({{rank > 4, 4}, {rank > 5, 6}}); })
      .Case([&](QuantizeOp) { return isPerAxis(data) ? 3 : 1; })
      .Case([&](DequantizeOp) {
        return newest({{isPerAxis(data), 5}, {isStoredIn(data, 4), 6}});
      })
      .Case([&](EmbeddingLookupOp) { return hasInt4 ? 4 : 1; })
      .Case([](LstmOp lstm) { return lstm.getDiagonalRecurrent() ? 4 : 1; })
      .Case([](FakeQuantOp round) { return round.getNarrowRange() ? 2 : 1; })
      .Case([](CustomOp custom) { return custom.getVersion(); })
      // Version 1 of this op was withdrawn.
      .Case([](BroadcastToOp) { return 2; })
      .Default(1);
}

int tflite::getVersion(const Builtin &builtin, Operation *op) {
  Value data = getData(op);
  int version = getFeatureVersion(op);
  if (isStoredIn(data, 8))
    return std::max(version, builtin.versions.int8);
  if (isStoredIn(data, 16))
    return std::max(version, builtin.versions.int16);
  return version;
}
