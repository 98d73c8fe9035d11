//===- LoopNest.cpp - A generic op as loops over strided memory -----------===//

#include "LoopNest.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::qopt;

/// Adds `expr * factor` to `access`, unless it is not linear.
static bool addTerm(Access &access, AffineExpr expr, int64_t factor) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    access.strides[dim.getPosition()] += factor;
    return true;
  }
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    access.offset += constant.getValue() * factor;
    return true;
  }
  auto binary = cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add)
    return addTerm(access, binary.getLHS(), factor) &&
           addTerm(access, binary.getRHS(), factor);
  auto scale = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return expr.getKind() == AffineExprKind::Mul && scale &&
         addTerm(access, binary.getLHS(), factor * scale.getValue());
}

static std::optional<Access> getAccess(Value memref, AffineMap map) {
  Access access{memref, 0, SmallVector<int64_t, 6>(map.getNumDims(), 0)};
  for (auto [expr, stride] :
       llvm::zip_equal(map.getResults(), getStrides(memref)))
    if (!addTerm(access, expr, stride))
      return std::nullopt;
  return access;
}

/// Replaces `argument` by a load at the start of its block.
static void loadInBody(BlockArgument argument, Value memref, AffineMap map) {
  auto b = OpBuilder::atBlockBegin(argument.getOwner());
  Location loc = argument.getLoc();
  SmallVector<Value> counters;
  for (unsigned dim : llvm::seq(map.getNumDims()))
    counters.push_back(linalg::IndexOp::create(b, loc, dim));
  argument.replaceAllUsesWith(memref::LoadOp::create(
      b, loc, memref, *affine::expandAffineMap(b, loc, map, counters)));
}

/// Leaves only arithmetic in `body`, and its counters at the top.
static void normalizeBody(Block *body) {
  body->walk([&](affine::AffineApplyOp apply) {
    OpBuilder b(apply);
    apply->replaceAllUsesWith(*affine::expandAffineMap(
        b, apply.getLoc(), apply.getAffineMap(), apply.getMapOperands()));
  });
  body->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
  body->walk([&](linalg::IndexOp index) {
    if (index->getBlock() != body)
      index->moveBefore(&body->front());
  });
}

linalg::FillOp qopt::findStartingFill(linalg::GenericOp op, OpOperand &init) {
  AffineMap map = op.getMatchingIndexingMap(&init);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      llvm::is_contained(op.getInputs(), init.get()))
    return nullptr;
  for (auto [dim, type] : llvm::enumerate(op.getIteratorTypesArray()))
    if (map.isFunctionOfDim(dim) != (type == utils::IteratorType::parallel))
      return nullptr;
  for (auto [expr, extent] : llvm::zip(map.getResults(), op.getShape(&init)))
    if (isa<AffineConstantExpr>(expr) && extent != 1)
      return nullptr;
  for (Operation *before = op->getPrevNode(); before;
       before = before->getPrevNode()) {
    auto fill = dyn_cast<linalg::FillOp>(before);
    if (fill && fill.output() == init.get())
      return fill;
    if (!(fill && llvm::is_contained(op.getOutputs(), fill.output())) &&
        !isMemoryEffectFree(before) && !isa<memref::AllocOp>(before))
      break;
  }
  return nullptr;
}

FailureOr<LoopNest> LoopNest::get(linalg::GenericOp op) {
  LoopNest nest;
  nest.body = op.getBody();
  for (auto [extent, type] :
       llvm::zip_equal(op.getStaticLoopRanges(), op.getIteratorTypesArray()))
    nest.loops.push_back({extent, type == utils::IteratorType::reduction});

  for (OpOperand *input : op.getDpsInputOperands()) {
    BlockArgument argument = op.getMatchingBlockArgument(input);
    AffineMap map = op.getMatchingIndexingMap(input);
    if (!isa<MemRefType>(input->get().getType()))
      argument.replaceAllUsesWith(input->get());
    else if (std::optional<Access> access = getAccess(input->get(), map))
      nest.inputs[argument] = *access;
    else
      loadInBody(argument, input->get(), map);
  }
  normalizeBody(nest.body);
  nest.inputs.remove_if([](auto &input) { return input.first.use_empty(); });
  for (auto index : nest.body->getOps<linalg::IndexOp>()) {
    Access &access = nest.inputs[index];
    access.strides.resize(nest.loops.size());
    access.strides[index.getDim()] = 1;
  }

  for (OpOperand &init : op.getDpsInitsMutable()) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    std::optional<Access> access = getAccess(init.get(), map);
    if (!access)
      return op.emitOpError("needs a linear map for each result");
    Value start;
    if (linalg::FillOp fill = findStartingFill(op, init)) {
      start = fill.value();
      fill.erase();
    }
    nest.outputs.push_back(
        {*access, op.getMatchingBlockArgument(&init), start});
    for (auto [dim, loop] : llvm::enumerate(nest.loops))
      nest.isSequential |=
          loop.extent > 1 && loop.isReduction == map.isFunctionOfDim(dim);
  }
  if (nest.isSequential) {
    if (llvm::any_of(nest.outputs, [](Output &out) { return !!out.start; }))
      return op.emitOpError("has results that disagree on what is reduced");
    for (Loop &loop : nest.loops)
      loop.isReduction = false;
  }
  return nest;
}

void LoopNest::simplify() {
  SmallVector<Access *> accesses;
  for (Access &access : llvm::make_second_range(inputs))
    accesses.push_back(&access);
  for (Access &access : outputs)
    accesses.push_back(&access);
  auto erase = [&](unsigned index) {
    loops.erase(loops.begin() + index);
    for (Access *access : accesses)
      access->strides.erase(access->strides.begin() + index);
  };

  for (unsigned index : llvm::reverse(llvm::seq<unsigned>(loops.size())))
    if (loops[index].extent == 1)
      erase(index);
  for (int outer = int(loops.size()) - 2; outer >= 0; --outer) {
    Loop &inner = loops[outer + 1];
    if (loops[outer].isReduction == inner.isReduction &&
        llvm::all_of(accesses, [&](Access *access) {
          return access->strides[outer] ==
                 access->strides[outer + 1] * inner.extent;
        })) {
      inner.extent *= loops[outer].extent;
      erase(outer);
    }
  }
}

bool LoopNest::isIdempotent() const {
  return !isSequential && llvm::all_of(outputs, [&](const Output &output) {
    return (output.start || output.current.use_empty()) &&
           llvm::none_of(inputs, [&](const auto &input) {
             return input.second.memref == output.memref;
           });
  });
}

Operation *LoopNest::getCombiner(const Output &output) const {
  if (!output.current.hasOneUse())
    return nullptr;
  Operation *op = *output.current.user_begin();
  Value yielded = body->getTerminator()->getOperand(&output - outputs.data());
  if (op != yielded.getDefiningOp() || !op->hasOneUse() ||
      !linalg::getCombinerOpKind(op) || !arith::getNeutralElement(op))
    return nullptr;
  return op;
}

LaneStrides::LaneStrides(const LoopNest &nest,
                         std::optional<unsigned> vectorLoop) {
  if (!vectorLoop)
    return;
  for (const auto &[value, access] : nest.inputs) {
    int64_t stride = access.strides[*vectorLoop];
    strides[value] =
        access.memref && stride != 0 ? std::nullopt : std::optional(stride);
  }
  for (const LoopNest::Output &output : nest.outputs)
    strides[output.current] = std::nullopt;
  for (Operation &op : nest.body->without_terminator())
    for (Value result : op.getResults())
      strides.try_emplace(result, infer(&op));
}

std::optional<int64_t> LaneStrides::get(Value value) const {
  return strides.lookup_or(value, std::optional<int64_t>(0));
}

std::optional<int64_t>
LaneStrides::getAddressStride(memref::LoadOp load) const {
  int64_t total = 0;
  for (auto [index, factor] :
       llvm::zip_equal(load.getIndices(), getStrides(load.getMemRef()))) {
    std::optional<int64_t> stride = get(index);
    if (!stride)
      return std::nullopt;
    total += *stride * factor;
  }
  return total;
}

std::optional<int64_t> LaneStrides::infer(Operation *op) const {
  SmallVector<int64_t> operands;
  for (Value operand : op->getOperands()) {
    if (!get(operand))
      return std::nullopt;
    operands.push_back(*get(operand));
  }
  if (llvm::all_of(operands, [](int64_t stride) { return stride == 0; }))
    return 0;

  // Narrow integers may wrap around between two lanes.
  Type type = op->getResult(0).getType();
  if (!type.isIndex() && !type.isInteger(32) && !type.isInteger(64))
    return std::nullopt;
  if (isa<arith::IndexCastOp>(op))
    return operands[0];
  if (isa<arith::AddIOp>(op))
    return operands[0] + operands[1];
  if (isa<arith::SubIOp>(op))
    return operands[0] - operands[1];
  if (isa<arith::MulIOp>(op))
    for (unsigned side : {0, 1})
      if (auto factor = getConstantIntValue(op->getOperand(side)))
        return llvm::checkedMul(operands[1 - side], *factor);
  return std::nullopt;
}
