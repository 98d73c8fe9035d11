//===- Decompose.cpp - Other dialects' ops as qopt's ----------------------===//

#include "qopt/Quantizer/Transforms.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {

struct Decompose : OpInterfaceRewritePattern<DecomposableOpInterface> {
  using Base::Base;

  LogicalResult matchAndRewrite(DecomposableOpInterface op,
                                PatternRewriter &rewriter) const override {
    Operation *before = op->getPrevNode();
    SmallVector<Value> results = op.decompose(rewriter);
    if (results.empty())
      return rewriter.notifyMatchFailure(op, "it has no decomposition");
    for (Operation *part = op->getPrevNode(); part != before;
         part = part->getPrevNode()) {
      if (op->hasAttr(kPrecisionAttr) && !isa<ConstantOp>(part))
        setPrecision(part, getPrecision(op));
      for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
        if (result.getDefiningOp() == part)
          inherit(result, old);
    }
    rewriter.replaceOp(op, results);
    return success();
  }

  static void inherit(Value result, Value old) {
    if (StringRef name = getTensorName(old); !name.empty())
      setTensorName(result, name);
    if (Interval range = getRange(old); !range.empty())
      setRange(result, range);
  }
};

/// Only qopt's own constants can be compiled and exported.
struct AdoptConstant : OpTraitRewritePattern<OpTrait::ConstantLike> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Value old = op->getResult(0);
    if (isa<ConstantOp>(op) || !getConstant(old))
      return rewriter.notifyMatchFailure(op, "it is no foreign tensor");
    Value result = ConstantOp::create(rewriter, op->getLoc(), old.getType(),
                                      getConstant(old));
    Decompose::inherit(result, old);
    rewriter.replaceOp(op, result);
    return success();
  }
};

} // namespace

void qopt::populateDecomposePatterns(RewritePatternSet &patterns) {
  patterns.add<AdoptConstant, Decompose>(patterns.getContext());
}

LogicalResult qopt::decomposeForeignOps(ModuleOp module) {
  auto stop = [](DecomposableOpInterface) { return WalkResult::interrupt(); };
  if (!module.walk(stop).wasInterrupted())
    return success();
  RewritePatternSet patterns(module.getContext());
  populateDecomposePatterns(patterns);
  return applyPatternsGreedily(
      module, std::move(patterns),
      GreedyRewriteConfig().setUseTopDownTraversal().enableConstantCSE(false));
}
