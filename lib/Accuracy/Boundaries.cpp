//===- Boundaries.cpp - Float ops outside the layers ----------------------===//

// A detector's decoding and a recurrent state's slicing mix values of unlike
// ranges, and take little time. In float they leave every layer in integers.

#include "Experiment.h"

#include "qopt/Accuracy/Improve.h"

using namespace mlir;
using namespace mlir::qopt;

/// Float must gain this many dB, and is tried within this many of the goal.
static constexpr double kMinGain = 1, kNearGoal = 3;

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

LogicalResult qopt::widenBoundaries(func::FuncOp function, Workbench &bench,
                                    const Scheme &scheme,
                                    const WideningGoal &goal) {
  FailureOr<Experiment> experiment =
      Experiment::create(function, bench, scheme);
  if (failed(experiment))
    return failure();

  for (SmallVector<Operation *> ops :
       {findTail(function), findHead(function)}) {
    llvm::erase_if(ops, [&](Operation *op) {
      return getPrecision(op) != scheme.precision || goal.fixedOps.contains(op);
    });
    if (ops.empty())
      continue;
    FailureOr<FieldErrors> before = experiment->simulate();
    if (failed(before) || before->getWorstSqnr() >= goal.minSqnr + kNearGoal)
      return success(succeeded(before));
    for (Operation *op : ops)
      setPrecision(op, Precision::Float32);
    FailureOr<FieldErrors> after = experiment->simulate();
    if (failed(after))
      return failure();
    if (after->getWorstSqnr() < before->getWorstSqnr() + kMinGain &&
        after->getMeanSqnr() < before->getMeanSqnr() + kMinGain / 2)
      for (Operation *op : ops)
        setPrecision(op, scheme.precision);
  }
  return success();
}

FailureOr<bool> qopt::isBeyondRecovery(func::FuncOp function, Workbench &bench,
                                       const Scheme &scheme) {
  constexpr double kLeastSqnr = 5;
  FailureOr<Experiment> experiment =
      Experiment::create(function, bench, scheme);
  if (failed(experiment))
    return failure();
  FailureOr<FieldErrors> errors = experiment->simulate();
  if (failed(errors))
    return failure();
  return llvm::sum_of(errors->signal) > 0 && errors->getMeanSqnr() < kLeastSqnr;
}
