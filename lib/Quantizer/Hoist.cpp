//===- Hoist.cpp - One product for all steps of a loop --------------------===//

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Transforms.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qopt;

/// Returns whether `sequence` is an input of `loop` that never changes, and
/// that only one op reads.
static bool isReadOnce(WhileOp loop, BlockArgument sequence) {
  unsigned number = sequence.getArgNumber();
  return sequence.hasNUses(2) &&
         loop.getBody().front().getTerminator()->getOperand(number) ==
             sequence &&
         loop.getCondition().getArgument(number).use_empty() &&
         loop.getResult(number).use_empty();
}

namespace {
/// while { layer(sequence[i]) } -> products = layer(sequence); while {
/// products[i] }
struct HoistInputProduct : OpRewritePattern<FullyConnectedOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(FullyConnectedOp layer,
                                PatternRewriter &rewriter) const override {
    auto loop = dyn_cast<WhileOp>(layer->getParentOp());
    auto step = layer.getInput().getDefiningOp<GatherOp>();
    auto sequence = step ? dyn_cast<BlockArgument>(step.getInput()) : nullptr;
    if (!loop || !sequence || sequence.getParentRegion() != &loop.getBody() ||
        !isReal(sequence) || !step->hasOneUse() || step.getAxis() != 0 ||
        !getShape(step.getIndices()).empty() || !isReadOnce(loop, sequence))
      return rewriter.notifyMatchFailure(
          layer, "it does not read the steps of a sequence");
    if (!llvm::all_of(layer->getOperands().drop_front(), getConstant) ||
        getShape(step).empty() ||
        getShape(step).drop_back() != getShape(layer).drop_back() ||
        getShape(step).back() != getShape(layer.getWeights()).back())
      return rewriter.notifyMatchFailure(
          layer, "it needs constant weights, and to keep the leading axes");

    unsigned number = sequence.getArgNumber();
    rewriter.setInsertionPoint(loop);
    IRMapping outside;
    for (Value constant : layer->getOperands().drop_front())
      rewriter.clone(*constant.getDefiningOp(), outside);
    outside.map(layer.getInput(), loop->getOperand(number));
    auto products = cast<FullyConnectedOp>(rewriter.clone(*layer, outside));
    products.setKeepNumDims(true);
    // The operands fit as they did for one step.
    std::ignore = inferResultShapes(products);

    rewriter.modifyOpInPlace(loop, [&] {
      loop->setOperand(number, products);
      for (Value value :
           {Value(sequence), Value(loop.getCondition().getArgument(number)),
            loop.getResult(number)})
        value.setType(products.getType());
      step.getResult().setType(layer.getType());
    });
    rewriter.replaceOp(layer, step);
    return success();
  }
};
} // namespace

void qopt::populateHoistPatterns(RewritePatternSet &patterns) {
  patterns.add<HoistInputProduct>(patterns.getContext());
}
