//===- Trim.cpp - Ranges that later ops make irrelevant -------------------===//

#include "qopt/Accuracy/Improve.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

/// A mean may choose its own scale, where an average pool keeps its input's and
/// so spends its codes on a range that averages never reach.
static void replaceGlobalPool(AveragePool2DOp pool) {
  ArrayRef<int64_t> input = getShape(pool.getInput()), result = getShape(pool);
  if (pool.getActivation() != Activation::None || result[1] != 1 ||
      result[2] != 1 || pool.getWindow() != input.slice(1, 2))
    return;
  OpBuilder builder(pool);
  auto mean =
      MeanOp::create(builder, pool.getLoc(), pool.getType(), pool.getInput(),
                     createInts(builder, pool.getLoc(), {1, 2}),
                     /*keep_dims=*/true);
  for (NamedAttribute attribute : pool->getAttrs())
    if (attribute.getNameDialect())
      mean->setAttr(attribute.getName(), attribute.getValue());
  pool.replaceAllUsesWith(mean.getResult());
  pool.erase();
}

/// Returns whether clamping the operands of `op` clamps its results alike.
static bool commutesWithClamps(Operation *op) {
  return isPropagating(op) && !isa<AveragingOpInterface>(op);
}

/// Makes the range of `value` reach down to `floor`, and likewise those of the
/// tensors whose qparam it may copy.
static void makeRoom(Value value, double floor) {
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    if (!isActivation(next) || getRange(next).min <= floor)
      continue;
    setRange(next, getRange(next).including(floor));
    if (isPropagating(next.getDefiningOp()))
      llvm::append_range(pending, next.getDefiningOp()->getOperands());
  }
}

/// Returns the mask that still sinks any logit of `use`'s sum out of what is
/// `relevant`, if that is a sum.
static std::optional<double>
findMaskFloor(OpOperand &use, const DenseMap<Value, Interval> &relevant) {
  auto add = dyn_cast<AddOp>(use.getOwner());
  if (!add || !isReal(use.get()))
    return std::nullopt;
  Interval other = getRange(add->getOperand(1 - use.getOperandNumber()));
  double floor = relevant.lookup(add).min - 2 * std::max(other.max, 0.0);
  return other.isFinite() && std::isfinite(floor) ? std::optional(floor)
                                                  : std::nullopt;
}

/// Returns whether `mask` is one, and if so raises it to its floor.
static bool liftMask(OpOperand &mask, const DenseMap<Value, Interval> &relevant,
                     DenseSet<Value> &lifted) {
  Value value = mask.get();
  std::optional<double> floor = findMaskFloor(mask, relevant);
  if (!floor || lifted.contains(value))
    return floor.has_value();
  if (getConstant(value)) {
    std::vector<float> values = readReals(value);
    if (llvm::none_of(values, [&](float each) { return each < 4 * *floor; }))
      return false;
    for (float &each : values)
      each = std::max<float>(each, *floor);
    OpBuilder builder(mask.getOwner());
    mask.set(replaceReals(builder, value, values));
    return true;
  }
  if (!hasSentinel(value))
    return false;
  // The layers of a transformer share one mask.
  for (OpOperand &use : value.getUses()) {
    std::optional<double> own = findMaskFloor(use, relevant);
    if (!own)
      return false;
    floor = std::min(*floor, *own);
  }
  // Its producer stays in float, and the sentinel saturates when quantized.
  if (Operation *producer = value.getDefiningOp())
    setPrecision(producer, Precision::Float32);
  setRange(value, {*floor, std::max(getRange(value).max, *floor)});
  setSentinel(value, false);
  lifted.insert(value);
  return true;
}

DenseMap<Value, Interval> qopt::findRelevantRanges(func::FuncOp function) {
  DenseMap<Value, Interval> relevant;
  auto getDomainOf = [&](Operation *user) {
    if (auto saturating = dyn_cast<RelevantDomainOpInterface>(user))
      return saturating.getRelevantDomain();
    if (auto activation = dyn_cast<ActivationOpInterface>(user))
      return getBounds(activation.getActivationKind());
    Interval domain =
        commutesWithClamps(user) ? Interval() : Interval::everything();
    for (Value result : user->getResults())
      domain = domain.hull(relevant.lookup_or(result, Interval::everything()));
    return domain;
  };
  auto visit = [&](Value value) {
    Interval domain;
    for (Operation *user : value.getUsers())
      domain = domain.hull(getDomainOf(user));
    if (isActivation(value))
      relevant[value] = domain;
  };
  for (Operation &op : llvm::reverse(function.front()))
    llvm::for_each(op.getResults(), visit);
  llvm::for_each(function.getArguments(), visit);
  return relevant;
}

void qopt::trimRanges(func::FuncOp function, const Scheme &scheme) {
  if (scheme.getTie(TieKind::Kernel) != Tie::None)
    for (auto pool :
         llvm::make_early_inc_range(function.getOps<AveragePool2DOp>()))
      replaceGlobalPool(pool);

  DenseMap<Value, Interval> relevant = findRelevantRanges(function);
  auto trim = [&](Value value) {
    Interval domain = relevant.lookup(value);
    Interval range = getRange(value);
    if (domain.empty() || range.empty())
      return;
    if (hasSentinel(value) && std::isfinite(domain.min) && domain.min > -1e3 &&
        range.max < 1e3) {
      // What saturates must still land where it no longer matters.
      makeRoom(value, domain.min);
      setSentinel(value, false);
    }
    setRange(value, getRange(value).clampedTo(domain));
  };

  DenseSet<Value> lifted;
  for (Operation &op : llvm::reverse(function.front())) {
    bool wasMasked = op.hasAttr(kSentinelAttr);
    llvm::for_each(op.getResults(), trim);
    auto add = dyn_cast<AddOp>(op);
    if (add && wasMasked && !hasSentinel(add) &&
        !liftMask(add.getRhsMutable(), relevant, lifted) &&
        !liftMask(add.getLhsMutable(), relevant, lifted))
      setSentinel(add, true);
  }
  llvm::for_each(function.getArguments(), trim);
  eraseDeadOps(function);
}
