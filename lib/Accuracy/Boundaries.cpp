//===- Boundaries.cpp - Float ops outside the layers ----------------------===//

// A detector's decoding and a recurrent state's slicing mix values of unlike
// ranges, and take little time. In float they leave every layer in integers.

#include "Standardize.h"

#include "qopt/Accuracy/Improve.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qopt;

/// Float must gain this many dB, and is tried within this many of the goal.
static constexpr double kMinGain = 1, kNearGoal = 4.5;

/// Returns the ops on which no layer depends; none if there is no layer.
static SmallVector<Operation *> findTail(func::FuncOp function) {
  DenseSet<Operation *> body;
  SmallVector<Operation *> tail;
  for (Operation &op : llvm::reverse(function.front())) {
    if (isa<WeightedOpInterface>(op) || op.getNumResults() == 0 ||
        llvm::any_of(op.getUsers(), [&](Operation *user) {
          return body.contains(user) && !isa<func::ReturnOp>(user);
        }))
      body.insert(&op);
    else
      tail.push_back(&op);
  }
  if (function.getOps<WeightedOpInterface>().empty())
    tail.clear();
  return tail;
}

/// Returns the ops that only take the inputs apart.
static SmallVector<Operation *> findHead(func::FuncOp function) {
  SetVector<Operation *> head;
  for (Operation &op : function.getOps())
    if (isPropagating(&op) &&
        llvm::is_contained({TieKind::View, TieKind::Part},
                           cast<QParamOpInterface>(op).getQParamRule().tie) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return !isActivation(operand) || isa<BlockArgument>(operand) ||
                 head.contains(operand.getDefiningOp());
        }))
      head.insert(&op);
  return head.takeVector();
}

namespace {

/// Ops to move to float, and layers to standardize.
struct Change {
  void apply(const IRMapping &copies = {}) const {
    for (Operation *op : floats)
      setPrecision(copies.lookupOrDefault(op), Precision::Float32);
    for (const Standardization &each : standards)
      each.apply(cast<WeightedOpInterface>(copies.lookupOrDefault(each.layer)));
  }

  SmallVector<Operation *> floats;
  std::vector<Standardization> standards;
};

class BoundaryWidener {
public:
  BoundaryWidener(const Experiment &experiment, const WideningGoal &goal)
      : experiment(experiment), function(experiment.getStepper().getFunction()),
        goal(goal) {}

  LogicalResult run();

private:
  bool isOpen(Operation *op) const {
    return getPrecision(op) == experiment.scheme.precision &&
           !goal.fixedOps.contains(op);
  }
  SmallVector<Operation *> keepOpen(ArrayRef<Operation *> ops) const {
    return llvm::filter_to_vector(ops,
                                  [&](Operation *op) { return isOpen(op); });
  }
  bool isFarAbove() const {
    return present.getWorstSqnr() >= goal.minSqnr + kNearGoal;
  }
  FailureOr<Change> findStandards() const;
  LogicalResult consider(const Change &change);

  const Experiment &experiment;
  func::FuncOp function;
  const WideningGoal &goal;
  FieldErrors present;
};

} // namespace

/// Either end would hide what the other gains, so both form one change.
FailureOr<Change> BoundaryWidener::findStandards() const {
  Change change;
  if (!goal.fitsRanges || !experiment.canClip() || isFarAbove())
    return change;
  auto fit = experiment.measureChannels(experiment.getFit());
  auto heldOut = experiment.measureChannels(experiment.getHeldOut());
  if (failed(fit) || failed(heldOut))
    return failure();

  SmallVector<Operation *> tail = findTail(function);
  DenseSet<Operation *> isTail(llvm::from_range, tail);
  auto canBeFloat = [&](Operation *user) {
    return isa<func::ReturnOp>(user) ||
           (isTail.contains(user) && !isa<QuantizeOp>(user) &&
            (isOpen(user) || getPrecision(user) == Precision::Float32));
  };
  const Stepper &stepper = experiment.getStepper();
  for (const Stepper::Step &step : stepper.getSteps()) {
    if (!isOpen(step.op) || step.inputs.empty())
      continue;
    // Only `auto` may put a float op ahead of a layer.
    bool isFirst = experiment.scheme.isProtective &&
                   !stepper.getSlots()[step.inputs[0]].producer;
    bool isLast = llvm::all_of(step.op->getUsers(), canBeFloat);
    for (bool isOfResult : {false, true})
      if (isOfResult ? isLast : isFirst)
        if (auto found = Standardization::find(stepper, step, isOfResult, *fit,
                                               *heldOut))
          change.standards.push_back(std::move(*found));
  }
  if (llvm::any_of(change.standards, [](const Standardization &each) {
        return !each.scale.empty();
      }))
    change.floats = keepOpen(tail);
  return change;
}

/// Tries `change` on a copy, and makes it if the outputs need it and gain by
/// it.
LogicalResult BoundaryWidener::consider(const Change &change) {
  if ((change.floats.empty() && change.standards.empty()) || isFarAbove())
    return success();
  IRMapping copies;
  OwningOpRef<Operation *> module = function->getParentOp()->clone(copies);
  change.apply(copies);
  FailureOr<Experiment> trial = Experiment::create(
      cast<func::FuncOp>(copies.lookup(function.getOperation())),
      experiment.judge, experiment.scheme);
  if (failed(trial))
    return failure();
  FailureOr<FieldErrors> after = trial->simulate();
  if (failed(after))
    return failure();
  if (after->getWorstSqnr() >= present.getWorstSqnr() + kMinGain ||
      after->getMeanSqnr() >= present.getMeanSqnr() + kMinGain / 2) {
    change.apply();
    present = *after;
  }
  return success();
}

LogicalResult BoundaryWidener::run() {
  // The judge looks ahead of a decision, so nothing after it may be rounded.
  for (Operation *op : keepOpen(experiment.model.readout.decisions))
    if (llvm::any_of(op->getResults(), isReal))
      setPrecision(op, Precision::Float32);

  FailureOr<FieldErrors> errors = experiment.simulate();
  if (failed(errors))
    return failure();
  present = *errors;
  if (failed(consider({keepOpen(findTail(function)), {}})) ||
      failed(consider({keepOpen(findHead(function)), {}})))
    return failure();
  FailureOr<Change> change = findStandards();
  return failed(change) ? failure() : consider(*change);
}

LogicalResult qopt::widenBoundaries(func::FuncOp function, const Judge &judge,
                                    const Scheme &scheme,
                                    const WideningGoal &goal) {
  FailureOr<Experiment> experiment =
      Experiment::create(function, judge, scheme);
  if (failed(experiment) || failed(BoundaryWidener(*experiment, goal).run()))
    return failure();
  eraseDeadOps(function);
  return success();
}
