//===- Propagate.cpp - Solving the ties between qparams -------------------===//

// The solver gathers each op's planned types, sends requests against the flow
// of data, lets qparams flow with it, and writes the types back. Each step
// reads only an op's neighbours, and choices among requests go by value, so the
// order of independent ops cannot change the answer.

#include "Rules.h"

#include "qopt/Quantizer/Transforms.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qopt;

/// How much coarser a shared value may become to spare a requantize.
static constexpr double kMaxWidening = 2;

namespace {

enum class Origin { Range, Predefined, IntegerScale, Training, Request, Copy };

struct Decision {
  QType type;
  Origin origin = Origin::Range;
  /// The neighbour that asked for the type, or from which it is copied.
  Value source;
  /// The function that bounds the value, seen through the ops that copy it.
  std::optional<BoundedFunction> function;

  bool isPinned() const {
    return origin != Origin::Range && origin != Origin::Request;
  }
};

struct Operand {
  QType type;
  /// The op needs this very type, whatever the producer gives.
  bool isRequired = false;
  /// The op would like the producer to give this type.
  bool isRequested = false;
};

class Solver {
public:
  Solver(func::FuncOp function, const Scheme &scheme) : scheme(scheme) {
    for (Operation &op : function.getOps())
      if (isPlanned(&op) && isa<QParamOpInterface>(op))
        gather(&op);
    for (Operation *op : llvm::reverse(ops))
      sendRequests(op);
    for (Operation *op : ops)
      flowForward(op);
  }

  void apply() const;
  void explain() const;

private:
  void gather(Operation *op);
  OpOperand *chooseRequest(Value value) const;
  void sendRequests(Operation *op);
  void flowForward(Operation *op);
  QType findCommonOperandType(Operation *op) const;

  /// Returns the decision for the producer of `use`, if the codes can pass
  /// between them without a change of precision.
  const Decision *getProducer(OpOperand &use) const {
    auto found = results.find(use.get());
    return found != results.end() && getPrecision(found->second.type) ==
                                         getPrecision(operands.at(&use).type)
               ? &found->second
               : nullptr;
  }

  bool holds(QType type, Value value) const {
    return covers(type, getRange(value, getPrecision(type), scheme));
  }

  auto getDataOperands(Operation *op) const {
    return llvm::make_filter_range(op->getOpOperands(), [this](OpOperand &use) {
      return operands.contains(&use);
    });
  }

  const Scheme &scheme;
  SmallVector<Operation *> ops;
  llvm::MapVector<Value, Decision> results;
  DenseMap<OpOperand *, Operand> operands;
};

} // namespace

void Solver::gather(Operation *op) {
  ops.push_back(op);
  for (OpOperand &use : op->getOpOperands())
    if (QType type = getPlannedType(use))
      operands[&use] = {type, isComputedWeight(use), isComputedWeight(use)};

  for (Value result : op->getResults()) {
    Decision decision{.type = getPlannedType(result),
                      .source = nullptr,
                      .function = getBoundedFunction(op)};
    if (!decision.type)
      continue;
    Precision precision = getPrecision(decision.type);
    if (getPredefinedType(op->getContext(), decision.function, precision,
                          scheme))
      decision.origin = Origin::Predefined;
    else if (getTrainedType(result, precision))
      decision.origin = Origin::Training;
    else if (hasIntegerScale(op, scheme))
      decision.origin = Origin::IntegerScale;
    results[result] = decision;
  }
}

/// Returns the use whose request the producer of `value` should grant, or null.
OpOperand *Solver::chooseRequest(Value value) const {
  QType own = results.find(value)->second.type, chosen;
  OpOperand *best = nullptr;
  for (OpOperand &use : value.getUses()) {
    Operand operand = operands.lookup(&use);
    if (!operand.isRequested || !getProducer(use))
      continue;
    if (value.hasOneUse())
      return &use;
    auto rank = [](QType type) {
      return std::pair(type.getScale(), type.getZeroPoint());
    };
    if (scheme.widensSharedValues && holds(operand.type, value) &&
        operand.type.getScale() <= kMaxWidening * own.getScale() &&
        (!best || rank(operand.type) < rank(chosen))) {
      best = &use;
      chosen = operand.type;
    }
  }
  return best;
}

void Solver::sendRequests(Operation *op) {
  Tie tie = getTie(op, scheme);
  auto found =
      op->getNumResults() == 1 ? results.find(op->getResult(0)) : results.end();
  if (found == results.end() || tie == Tie::Forward)
    return;
  auto &[result, decision] = *found;
  if (OpOperand *use = decision.isPinned() ? nullptr : chooseRequest(result)) {
    decision.type = operands.at(use).type;
    decision.origin = Origin::Request;
    decision.source = use->getOwner()->getResult(0);
  }
  if (tie == Tie::None ||
      (tie == Tie::Both && decision.origin == Origin::Range))
    return;

  for (OpOperand &use : getDataOperands(op)) {
    // Clipping ahead of an average is not the same as clipping after it.
    if (tie == Tie::Both && !holds(decision.type, use.get()) &&
        cast<QParamOpInterface>(op).getQParamRule().tie != TieKind::View)
      continue;
    operands[&use] = {decision.type, tie == Tie::Backward, true};
  }
}

/// Returns the type that all computed operands of `op` arrive in, or null.
QType Solver::findCommonOperandType(Operation *op) const {
  QType common;
  for (OpOperand &use : getDataOperands(op)) {
    if (getConstant(use.get()))
      continue;
    const Decision *producer = getProducer(use);
    if (!producer || (common && producer->type != common))
      return nullptr;
    common = producer->type;
  }
  return common;
}

void Solver::flowForward(Operation *op) {
  Tie tie = getTie(op, scheme);
  OpOperand *first = nullptr;
  for (OpOperand &use : getDataOperands(op)) {
    first = first ? first : &use;
    Operand &operand = operands[&use];
    if (operand.isRequired)
      continue;
    Precision precision = getPrecision(operand.type);
    if (const Decision *producer = getProducer(use))
      operand.type = producer->type;
    else if (QType trained = getTrainedType(use.get(), precision))
      operand.type = trained;
    else if (QType predefined = getPredefinedType(
                 op->getContext(), results.lookup(use.get()).function,
                 precision, scheme))
      operand.type = predefined;
  }
  if (!first || tie == Tie::None)
    return;

  QType shared = operands[first].type;
  if (tie == Tie::Backward) {
    // Operands that already agree, such as two sigmoids, need no requantize.
    shared = scheme.widensSharedValues ? findCommonOperandType(op) : nullptr;
    Value result = op->getResult(0);
    Decision decision = results.lookup(result);
    if (!shared || shared == decision.type ||
        decision.origin != Origin::Range || !holds(shared, result))
      return;
  }
  for (OpOperand &use : getDataOperands(op))
    operands[&use].type = shared;
  std::optional<BoundedFunction> function =
      tie == Tie::Backward ? std::nullopt
                           : results.lookup(first->get()).function;
  for (Value result : op->getResults())
    if (auto found = results.find(result);
        found != results.end() &&
        (found->second.type != shared || !found->second.isPinned()) &&
        (found->second.type != shared ||
         found->second.origin != Origin::Request))
      found->second = {shared, Origin::Copy, first->get(), function};
}

void Solver::apply() const {
  for (Operation *op : ops) {
    SmallVector<QType> operandTypes, resultTypes;
    for (OpOperand &use : op->getOpOperands())
      operandTypes.push_back(operands.lookup(&use).type);
    for (Value result : op->getResults())
      resultTypes.push_back(results.lookup(result).type);
    setPlannedTypes(op, operandTypes, resultTypes);
  }
}

static std::string describe(QType type) {
  return llvm::formatv("{0} (scale {1:e5}, zero point {2})",
                       stringify(getPrecision(type)), type.getScale(),
                       type.getZeroPoint());
}

static std::string describeOrigin(Value value, const Decision &decision,
                                  const Scheme &scheme) {
  Interval range = getRange(value, getPrecision(decision.type), scheme);
  switch (decision.origin) {
  case Origin::Range:
    return llvm::formatv("from its range [{0:e5}, {1:e5}]", range.min,
                         range.max);
  case Origin::Predefined:
    return "as the scheme predefines for its function";
  case Origin::IntegerScale:
    return "since its values are whole numbers";
  case Origin::Training:
    return "as fixed in training";
  case Origin::Request:
    return "as " + describe(decision.source) + " asks of its operand";
  case Origin::Copy:
    return "copied from its operand " + describe(decision.source);
  }
  llvm_unreachable("unknown origin");
}

void Solver::explain() const {
  for (Operation *op : ops) {
    for (OpOperand &use : getDataOperands(op)) {
      QType needed = operands.at(&use).type;
      auto given = results.find(use.get());
      if (getConstant(use.get()) ||
          (given != results.end() && given->second.type == needed))
        continue;
      InFlightDiagnostic remark = emitRemark(op->getLoc(), describe(use.get()));
      if (given == results.end()) {
        remark << " is quantized to " << ::describe(needed) << " for "
               << op->getName();
        continue;
      }
      remark << " is requantized";
      remark.attachNote(use.get().getLoc())
          << "it is " << ::describe(given->second.type) << " "
          << describeOrigin(use.get(), given->second, scheme);
      remark.attachNote(op->getLoc())
          << op->getName() << " needs " << ::describe(needed);
    }
    for (Value result : op->getResults())
      if (auto found = results.find(result); found != results.end())
        emitRemark(op->getLoc(), describe(result))
            << " is " << ::describe(found->second.type) << " "
            << describeOrigin(result, found->second, scheme);
  }
}

void qopt::propagateQParams(func::FuncOp function, const Scheme &scheme,
                            bool explain) {
  Solver solver(function, scheme);
  solver.apply();
  if (explain)
    solver.explain();
}
