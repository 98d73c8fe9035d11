//===- Decomposition.cpp - Acme's ops as qopt's ---------------------------===//

#include "Acme.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Dialect/QOpt/IR/ShapedBuilder.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace acme;

namespace {
struct DenseParts
    : DecomposableOpInterface::ExternalModel<DenseParts, DenseOp> {
  SmallVector<Value> decompose(Operation *op, OpBuilder &builder) const {
    auto dense = cast<DenseOp>(op);
    ShapedBuilder shaped(builder, op->getLoc());
    Value weights =
        shaped.apply<TransposeOp>(dense.getWeights(), shaped.ints({1, 0}));
    return {shaped.apply<FullyConnectedOp>(dense.getInput(), weights,
                                           dense.getBias())};
  }
};

struct SquashParts
    : DecomposableOpInterface::ExternalModel<SquashParts, SquashOp> {
  SmallVector<Value> decompose(Operation *op, OpBuilder &builder) const {
    return {ShapedBuilder(builder, op->getLoc())
                .apply<LogisticOp>(op->getOperand(0))};
  }
};
} // namespace

void acme::registerDecomposition(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, AcmeDialect *) {
    DenseOp::attachInterface<DenseParts>(*context);
    SquashOp::attachInterface<SquashParts>(*context);
  });
}
