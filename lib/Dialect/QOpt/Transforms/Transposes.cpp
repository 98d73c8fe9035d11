//===- Transposes.cpp - Remove changes of layout --------------------------===//

#include "qopt/Dialect/QOpt/Transforms/Transposes.h"

#include "Layouts.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Support/Sort.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_REMOVETRANSPOSESPASS
#include "qopt/Dialect/QOpt/Transforms/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

/// Returns the place of each key when they are sorted.
static Extents getRanks(ArrayRef<int64_t> keys) {
  Extents order = llvm::to_vector<6>(llvm::seq(std::ssize(keys)));
  sortByKey(order, [&](int64_t i) { return keys[i]; });
  return invertPermutationVector(order);
}

/// transpose(transpose(x)) -> transpose(x), or x
static LogicalResult mergeTransposes(TransposeOp op,
                                     PatternRewriter &rewriter) {
  std::optional<Transposed> outer = Transposed::match(op);
  if (!outer || !Transposed::match(outer->source))
    return failure();
  rewriter.replaceOp(
      op, createTranspose(rewriter, outer->source, outer->permutation));
  return success();
}

/// shape(transpose(x)) -> gather(shape(x))
static LogicalResult measureSource(ShapeOp op, PatternRewriter &rewriter) {
  std::optional<Transposed> input = Transposed::match(op.getInput());
  if (!input)
    return failure();
  rewriter.replaceOpWithNewOp<GatherOp>(
      op, op.getType(),
      ShapeOp::create(rewriter, op.getLoc(), op.getType(), input->source),
      createInts(rewriter, op.getLoc(), input->permutation));
  return success();
}

/// reduce(transpose(x)) -> transpose(reduce(x)), if the axes are dropped
template <typename OpT>
static LogicalResult reduceSource(OpT op, PatternRewriter &rewriter) {
  std::optional<Transposed> input = Transposed::match(op.getInput());
  if (!input || op->hasAttr("keep_dims") || !getConstantInts(op->getOperand(1)))
    return failure();
  Extents old = getNormalizedAxes(op->getOperand(1), input->permutation.size());
  Extents reduced, kept;
  for (auto [axis, source] : llvm::enumerate(input->permutation))
    (llvm::is_contained(old, int64_t(axis)) ? reduced : kept).push_back(source);
  Extents rest = getRanks(kept);
  Value axes = createInts(rewriter, op.getLoc(), reduced);
  Operation *copy = rewriter.clone(*op);
  copy->setOperands({input->source, axes});
  copy->getResult(0).setType(op.getType().clone(
      applyPermutation(getShape(op), invertPermutationVector(rest))));
  rewriter.replaceOp(op, createTranspose(rewriter, copy->getResult(0), rest));
  return success();
}

static bool isSimpleReshape(ReshapeOp op) {
  ArrayRef<int64_t> from = getShape(op.getInput()), to = getShape(op);
  return getElementTypeOrSelf(op.getInput()) == op.getType().getElementType() &&
         llvm::count(to, ShapedType::kDynamic) <= 1 &&
         !llvm::is_contained(from, 0) && !llvm::is_contained(to, 0);
}

/// reshape(transpose(x)) -> transpose(reshape(x)), if the axes that the reshape
/// joins or splits are neighbours in `x` too
static LogicalResult reshapeSource(ReshapeOp op, PatternRewriter &rewriter) {
  std::optional<Transposed> input = Transposed::match(op.getInput());
  if (!input || !isSimpleReshape(op))
    return failure();
  ArrayRef<int64_t> from = getShape(op.getInput()), to = getShape(op);
  if (input->keepsOrder()) {
    rewriter.modifyOpInPlace(op,
                             [&] { op.getInputMutable().set(input->source); });
    return success();
  }
  if (!op.getInput().hasOneUse() || llvm::count(from, ShapedType::kDynamic) > 1)
    return failure();

  // Axes of extent 1 stay where they are. A prime stands for a dynamic extent.
  auto getSize = [](int64_t extent) {
    return ShapedType::isDynamic(extent) ? INT32_MAX : extent;
  };
  Extents sizes, sources, slots, keys;
  for (auto [extent, source] : llvm::zip_equal(from, input->permutation))
    if (extent != 1) {
      sizes.push_back(getSize(extent));
      sources.push_back(source);
    }
  sources = getRanks(sources);
  size_t next = 0, first = 0;
  int64_t taken = 1, given = 1;
  for (auto [axis, extent] : llvm::enumerate(to)) {
    if (extent == 1)
      continue;
    first = taken == given ? next : first;
    for (given *= getSize(extent); taken < given; taken *= sizes[next++])
      if (next == sizes.size() ||
          sources[next] != sources[first] + int64_t(next - first))
        return failure();
    slots.push_back(axis);
    keys.push_back(sources[first] * to.size() + axis);
  }
  if (taken != given || next != sizes.size())
    return failure();

  Extents permutation = llvm::to_vector<6>(llvm::seq(std::ssize(to)));
  for (auto [slot, place] : llvm::zip_equal(slots, getRanks(keys)))
    permutation[slot] = slots[place];
  Value reshaped =
      createReshape(rewriter, op.getLoc(), input->source,
                    applyPermutation(to, invertPermutationVector(permutation)));
  rewriter.replaceOp(op, createTranspose(rewriter, reshaped, permutation));
  return success();
}

/// A layer on flattened images takes them in any order, with its weights in the
/// same one.
static LogicalResult permuteWeights(FullyConnectedOp op,
                                    PatternRewriter &rewriter) {
  auto flatten = op.getInput().getDefiningOp<ReshapeOp>();
  std::optional<Transposed> input =
      flatten ? Transposed::match(flatten.getInput()) : std::nullopt;
  DenseElementsAttr weights = getConstant(op.getWeights());
  if (!input || !weights || !isSimpleReshape(flatten) ||
      input->permutation.empty() || input->permutation.front() != 0 ||
      !flatten->hasOneUse() || !flatten.getInput().hasOneUse())
    return failure();
  Extents shape(getShape(flatten.getInput()));
  shape.front() = weights.getType().getDimSize(0);
  if (ShapedType::isDynamicShape(shape) ||
      llvm::product_of(shape) != weights.size())
    return failure();

  Location loc = op.getWeights().getLoc();
  DenseElementsAttr permuted = getConstant(createTranspose(
      rewriter,
      ConstantOp::create(rewriter, loc,
                         weights.reshape(weights.getType().clone(shape))),
      invertPermutationVector(input->permutation)));
  auto constant =
      cast<ConstantOp>(rewriter.clone(*op.getWeights().getDefiningOp()));
  constant.setValueAttr(permuted.reshape(weights.getType()));
  Value rows =
      createReshape(rewriter, op.getLoc(), input->source, getShape(flatten));
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputMutable().set(rows);
    op.getWeightsMutable().set(constant);
  });
  return success();
}

/// transpose(x) -> reshape(x), if only axes of extent 1 move
static LogicalResult reshapeInstead(TransposeOp op, PatternRewriter &rewriter) {
  std::optional<Transposed> self = Transposed::match(op);
  if (!self || !self->keepsOrder() || llvm::is_contained(getShape(op), 0) ||
      llvm::count(getShape(op), ShapedType::kDynamic) > 1)
    return failure();
  Value reshaped =
      createReshape(rewriter, op.getLoc(), self->source, getShape(op));
  reshaped.getDefiningOp()->setDiscardableAttrs(
      op->getDiscardableAttrDictionary());
  rewriter.replaceOp(op, reshaped);
  return success();
}

void qopt::removeTransposes(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  auto simplify = [&](auto... further) {
    RewritePatternSet patterns(context);
    context->getLoadedDialect<QOptDialect>()->getCanonicalizationPatterns(
        patterns);
    patterns.add(mergeTransposes).add(measureSource);
    (patterns.add(further), ...);
    // Equal constants stay apart, since each has a name of its own.
    (void)applyPatternsGreedily(
        function, std::move(patterns),
        GreedyRewriteConfig().setUseTopDownTraversal().enableConstantCSE(
            false));
  };
  auto forEachBlock = [&](void (*improve)(Block &)) {
    function.walk([&](Block *block) { improve(*block); });
  };

  // Whole groups come first, since moving one transpose can hide it from the
  // other end of a group. What the later steps move may then meet in a second
  // round.
  simplify();
  for (int round = 0; round < 2; ++round) {
    forEachBlock(chooseLayouts);
    simplify();
    forEachBlock(sinkTransposes);
    simplify(reshapeSource, permuteWeights, reduceSource<ArgMaxOp>,
             reduceSource<ArgMinOp>, reduceSource<MeanOp>,
             reduceSource<ReduceMaxOp>, reduceSource<ReduceMinOp>,
             reduceSource<SumOp>);
  }
  simplify(reshapeInstead);
}

namespace {
struct RemoveTransposes
    : qopt::impl::RemoveTransposesPassBase<RemoveTransposes> {
  void runOnOperation() override { removeTransposes(getOperation()); }
};
} // namespace
