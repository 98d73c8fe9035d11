//===- Canonicalize.cpp - Simpler spellings of data movement --------------===//

#include "ShapeRules.h"

#include "qopt/Dialect/QOpt/IR/MovementOps.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qopt;

/// reshape(reshape(x)) -> reshape(x), also through squeeze and expand_dims.
static LogicalResult skipInnerReshape(ReshapeOp op, PatternRewriter &rewriter) {
  Operation *inner = op.getInput().getDefiningOp();
  if (!isa_and_present<ExpandDimsOp, ReshapeOp, SqueezeOp>(inner) ||
      getElementTypeOrSelf(inner->getOperand(0)) !=
          getElementTypeOrSelf(op.getInput()))
    return failure();
  rewriter.modifyOpInPlace(
      op, [&] { op.getInputMutable().assign(inner->getOperand(0)); });
  return success();
}

/// concatenation(x, empty, y) -> concatenation(x, y)
static LogicalResult dropEmptyParts(ConcatenationOp op,
                                    PatternRewriter &rewriter) {
  auto parts = llvm::filter_to_vector(op.getInputs(), [](Value part) {
    return !llvm::is_contained(getShape(part), 0);
  });
  if (parts.empty() || parts.size() == op.getNumOperands())
    return failure();
  rewriter.modifyOpInPlace(op, [&] { op->setOperands(parts); });
  return success();
}

void QOptDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  patterns.add(skipInnerReshape);
  patterns.add(dropEmptyParts);
}
