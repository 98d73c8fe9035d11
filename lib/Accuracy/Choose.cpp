//===- Choose.cpp - The recipe that the judge prefers ---------------------===//

// Fitting to samples usually helps, but has to show that it does. Plain min/max
// is always measured beside it, and float is the last resort.

#include "qopt/Accuracy/Improve.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

/// Sixteen bits can spare one for values that calibration did not see.
static constexpr double kWideHeadroom = 2;
/// Below this cost a widened plan is still mostly int8.
static constexpr double kMuchWider = 1.25;
/// A smaller table is not worth rounding for its size alone.
static constexpr int64_t kLeastTable = 1 << 14;

namespace {

struct Plan {
  Recipe recipe;
  OwningOpRef<func::FuncOp> function;
  Outcome outcome;
  /// How many dB its margins may cost on the samples, and still be worth it.
  double margins = 0;
};

class Chooser {
public:
  Chooser(func::FuncOp function, Pipeline &pipeline, const Judge &judge,
          const WideningGoal &wanted)
      : function(function), calibrated(function.clone()), pipeline(pipeline),
        scheme(pipeline.getScheme()), judge(judge), wanted(wanted) {}

  FailureOr<Recipe> run();

private:
  void restore(func::FuncOp saved, Recipe recipe);
  LogicalResult start(Recipe recipe, WideningGoal &goal);
  FailureOr<Outcome> improve(const WideningGoal &goal, double &margins);
  FailureOr<Outcome> planDynamic(const WideningGoal &goal);
  FailureOr<Outcome> measure() const;
  FailureOr<Plan> create(Recipe recipe);
  FailureOr<Plan> findBest();
  FailureOr<Plan> preferDynamic(Plan widened);
  FailureOr<double> estimateTime(const Plan &plan);

  bool meetsGoal(const Plan &plan, double margin = 0) const {
    return !scheme.isProtective ||
           plan.outcome.verdict.getDemanded().getWorstSqnr() >=
               wanted.minSqnr + margin;
  }

  func::FuncOp function;
  OwningOpRef<func::FuncOp> calibrated;
  Pipeline &pipeline;
  Scheme &scheme;
  const Judge &judge;
  const WideningGoal &wanted;
  bool hasPlanned = false;
};

} // namespace

/// Returns by how many dB `plan` is better than `other`, both in the worst
/// field and on average.
static double getAdvantage(const Plan &plan, const Plan &other) {
  FieldErrors a = plan.outcome.verdict.getExpected();
  FieldErrors b = other.outcome.verdict.getExpected();
  return std::min(a.getWorstSqnr() - b.getWorstSqnr(),
                  a.getMeanSqnr() - b.getMeanSqnr());
}

void Chooser::restore(func::FuncOp saved, Recipe recipe) {
  OwningOpRef<func::FuncOp> copy = saved.clone();
  function.getBody().takeBody(copy->getBody());
  function->setAttrs(saved->getAttrDictionary());
  scheme.wideHeadroom = recipe != Recipe::MinMax && !pipeline.hasGivenRanges()
                            ? kWideHeadroom
                            : 1;
}

/// Takes the calibrated function as far as no sample is needed.
LogicalResult Chooser::start(Recipe recipe, WideningGoal &goal) {
  restore(*calibrated, recipe);
  if (recipe == Recipe::Cautious || recipe == Recipe::Fitted)
    trimRanges(function, scheme);
  for (Operation &op : function.getOps()) {
    if (op.hasAttr(kPrecisionAttr))
      goal.fixedOps.insert(&op);
    else if ((recipe == Recipe::Float || recipe == Recipe::Dynamic) &&
             isa<QParamOpInterface>(op))
      setPrecision(&op, Precision::Float32);
  }
  // Each recipe would repeat the warnings of the first.
  ScopedDiagnosticHandler once(function.getContext(), [&](Diagnostic &note) {
    return success(hasPlanned &&
                   note.getSeverity() != DiagnosticSeverity::Error);
  });
  LogicalResult result = pipeline.plan();
  hasPlanned = true;
  return result;
}

FailureOr<Outcome> Chooser::improve(const WideningGoal &goal, double &margins) {
  if ((goal.fitsRanges && failed(equalizeChannels(function, judge, scheme))) ||
      (scheme.runtime && scheme.ioType == "float" &&
       failed(widenBoundaries(function, judge, scheme, goal))))
    return failure();
  FailureOr<double> growth = 0.0;
  if (wanted.fitsRanges)
    growth = chooseRanges(function, judge, scheme,
                          {.clips = goal.fitsRanges, .addsMargins = true});
  if (failed(growth))
    return failure();
  margins = *growth;
  if (scheme.isProtective || goal.errorRatio)
    return widenLayers(function, judge, scheme, goal);
  if (goal.recovers && failed(recoverWeights(function, judge, scheme)))
    return failure();
  return measure();
}

/// An embedding table may be most of a model's size, so it gets 8 bits as well
/// if the goal allows.
FailureOr<Outcome> Chooser::planDynamic(const WideningGoal &goal) {
  FailureOr<Outcome> layers = planDynamicLayers(function, judge, goal);
  auto lookups = llvm::filter_to_vector(
      llvm::make_pointer_range(function.getOps()), [&](Operation *op) {
        return isPropagating(op) && !goal.fixedOps.contains(op) &&
               supportsPrecision(op, scheme.precision, scheme) &&
               llvm::none_of(op->getOperands(), isActivation) &&
               llvm::any_of(op->getOperands(), [](Value table) {
                 return isReal(table) &&
                        getTensorType(table).getNumElements() >= kLeastTable;
               });
      });
  if (failed(layers) || lookups.empty())
    return layers;
  for (Operation *op : lookups)
    setPrecision(op, scheme.precision);
  FailureOr<Outcome> all = measure();
  if (failed(all) || all->verdict.getDemanded().getWorstSqnr() >=
                         goal.minSqnr + judge.getDoubt())
    return all;
  for (Operation *op : lookups)
    setPrecision(op, Precision::Float32);
  return layers;
}

FailureOr<Outcome> Chooser::measure() const {
  FailureOr<Verdict> verdict = judgePlan(function, judge, scheme);
  if (failed(verdict))
    return failure();
  return Outcome{*verdict};
}

FailureOr<Plan> Chooser::create(Recipe recipe) {
  WideningGoal goal = wanted;
  goal.recovers = recipe == Recipe::Fitted;
  goal.fitsRanges &= goal.recovers;
  if (failed(start(recipe, goal)))
    return failure();
  double margins = 0;
  FailureOr<Outcome> outcome =
      recipe == Recipe::Cautious || recipe == Recipe::Fitted
          ? improve(goal, margins)
      : recipe == Recipe::Dynamic ? planDynamic(goal)
      : recipe == Recipe::MinMax && goal.errorRatio
          ? widenLayers(function, judge, scheme, goal)
          : measure();
  if (failed(outcome))
    return failure();
  return Plan{recipe, function.clone(), std::move(*outcome), margins};
}

FailureOr<Plan> Chooser::findBest() {
  // An error ratio alone asks for widening, and for nothing else.
  if (!wanted.recovers)
    return create(Recipe::MinMax);
  bool canFit = judge.getBench().getSelection().fit.size() > 0;
  FailureOr<Plan> best = create(canFit ? Recipe::Fitted : Recipe::Cautious);
  if (failed(best) || wanted.errorRatio)
    return best;
  FailureOr<Plan> plain = create(Recipe::MinMax);
  if (failed(plain))
    return failure();

  double doubt = judge.getDoubt();
  bool isNeedlesslyWide = best->outcome.cost > 1 && meetsGoal(*plain, doubt);
  if (canFit && (getAdvantage(*best, *plain) < doubt || isNeedlesslyWide)) {
    FailureOr<Plan> cautious = create(Recipe::Cautious);
    if (failed(cautious))
      return failure();
    bool isCheaper = cautious->outcome.cost < best->outcome.cost;
    if (meetsGoal(*cautious) &&
        (isCheaper ||
         (cautious->outcome.cost == best->outcome.cost &&
          getAdvantage(*best, *cautious) < doubt) ||
         getAdvantage(*best, *plain) < -best->margins))
      best = std::move(cautious);
  }
  // The samples set the ranges of min/max, so it is never seen to clip. It must
  // win by more than the margins against that cost.
  if (getAdvantage(*best, *plain) < -best->margins - 0.5 && meetsGoal(*plain))
    return plain;
  return best;
}

FailureOr<double> Chooser::estimateTime(const Plan &plan) {
  restore(*plan.function, plan.recipe);
  return qopt::estimateTime(function, judge.getBench());
}

/// Returns the plan with scales taken at run time, if that is the faster one.
FailureOr<Plan> Chooser::preferDynamic(Plan widened) {
  if (widened.outcome.cost < kMuchWider || !scheme.isProtective ||
      wanted.errorRatio || !scheme.runtime->hasDynamicRange ||
      scheme.ioType != "float" ||
      llvm::none_of(calibrated->getOps<FullyConnectedOp>(), canBeDynamic))
    return widened;
  FailureOr<Plan> dynamic = create(Recipe::Dynamic);
  if (failed(dynamic))
    return failure();
  FailureOr<double> own = estimateTime(*dynamic), other = estimateTime(widened);
  if (failed(own) || failed(other))
    return failure();
  return meetsGoal(*dynamic) && *own < *other ? std::move(*dynamic)
                                              : std::move(widened);
}

FailureOr<Recipe> Chooser::run() {
  FailureOr<Plan> best = findBest();
  if (succeeded(best))
    best = preferDynamic(std::move(*best));
  if (succeeded(best) && !meetsGoal(*best) && !wanted.errorRatio &&
      scheme.allowsFloats())
    best = create(Recipe::Float);
  if (failed(best))
    return failure();
  restore(*best->function, best->recipe);
  return best->recipe;
}

FailureOr<Recipe> qopt::choosePlan(func::FuncOp function, Pipeline &pipeline,
                                   const Judge &judge,
                                   const WideningGoal &wanted) {
  return Chooser(function, pipeline, judge, wanted).run();
}
