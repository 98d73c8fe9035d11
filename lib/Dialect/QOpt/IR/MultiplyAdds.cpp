//===- MultiplyAdds.cpp - The work in an op -------------------------------===//

#include "qopt/Dialect/QOpt/IR/MultiplyAdds.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;

static int64_t getSize(Value tensor) {
  return tensor ? getTensorType(tensor).getNumElements() : 0;
}

/// Returns the work of applying all `weights` at each position of `tensor`,
/// whose last axis holds the channels.
static int64_t applyAtEach(Value tensor, ArrayRef<Value> weights) {
  int64_t total = 0;
  for (Value matrix : weights)
    total += llvm::product_of(getShape(tensor).drop_back()) * getSize(matrix);
  return total;
}

int64_t qopt::countMultiplyAdds(Operation *op) {
  auto isStatic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape();
  };
  if (!llvm::all_of(op->getOperandTypes(), isStatic) ||
      !llvm::all_of(op->getResultTypes(), isStatic))
    return 0;
  return llvm::TypeSwitch<Operation *, int64_t>(op)
      .Case<Conv2DOp, DepthwiseConv2DOp, Conv3DOp, FullyConnectedOp>(
          [](auto layer) {
            return applyAtEach(layer.getResult(), {layer.getWeights()});
          })
      .Case<TransposeConvOp, Conv3DTransposeOp>([](auto layer) {
        return applyAtEach(layer.getInput(), {layer.getWeights()});
      })
      .Case([](BatchMatMulOp product) {
        ArrayRef<int64_t> lhs = getShape(product.getLhs()).take_back(2);
        return getSize(product) * lhs[product.getAdjX() ? 0 : 1];
      })
      .Case([](LstmOp lstm) {
        return applyAtEach(lstm.getInput(),
                           {lstm.getInputToInput(), lstm.getInputToForget(),
                            lstm.getInputToCell(), lstm.getInputToOutput(),
                            lstm.getRecurrentToInput(),
                            lstm.getRecurrentToForget(),
                            lstm.getRecurrentToCell(),
                            lstm.getRecurrentToOutput(), lstm.getProjection()});
      })
      .Case([](RnnOp rnn) {
        return applyAtEach(rnn.getInput(),
                           {rnn.getWeights(), rnn.getRecurrent()});
      })
      .Case([](SvdfOp svdf) {
        return applyAtEach(svdf.getInput(),
                           {svdf.getFeatureWeights(), svdf.getTimeWeights()});
      })
      .Default([](Operation *) { return 0; });
}
