//===- Choose.cpp - The recipe that the judge prefers ---------------------===//

// Fitting to samples usually helps, but has to show that it does. Plain min/max
// is always measured beside it. Where fixed scales would leave little in int8,
// floats go between the layers, and float throughout is the last resort.

#include "Costs.h"
#include "Dynamic.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Quantizer/Transforms.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qopt;

/// Sixteen bits can spare one for values that calibration did not see.
static constexpr double kWideHeadroom = 2;
/// Below this cost a widened plan is still mostly int8.
static constexpr double kMuchWider = 1.25;
/// A plan is worth simulating if it compiles this much longer than it runs, and
/// all plans are if they also have this many steps.
static constexpr double kSlowToCompile = 4;
static constexpr size_t kManySteps = 256;
/// Simulation errs by less than this many dB in favour of a rival.
static constexpr double kClearLead = 2;
/// Mixed types also keep ops from being fused, so they must promise this share
/// of the time with floats between the layers.
static constexpr double kMixedShare = 0.9;
/// How the roundings of a few samples happen to fall decides this many dB.
static constexpr double kLuck = 4;
/// Margins that are seen to cost more dB than this are thinned to this share,
/// which loses little whether or not the tails are as long as they assume.
static constexpr double kMarginCost = 0.5, kThinMargins = 0.5;
/// They may also cost this share of what min/max is seen to lose by clipping.
/// Those that cost even more are thinned further.
static constexpr double kSeenShare = 0.7, kThinnerMargins = 0.4;
/// With fewer samples, leaving one out says too little. The steps of a sequence
/// are more alike, so it takes more of them to do without margins.
static constexpr size_t kLeastToLeaveOut = 32, kLeastStepsToLeaveOut = 128;
/// About how often the search for fixed scales runs a model.
static constexpr double kSearchRuns = 5000;

namespace {

struct Plan {
  Recipe recipe;
  OwningOpRef<func::FuncOp> function;
  Outcome outcome;
  /// By how many dB new samples are expected to err more, from clipping.
  double clipping = 0;
};

class Chooser {
public:
  Chooser(func::FuncOp function, Pipeline &pipeline, const Judge &judge,
          const WideningGoal &wanted)
      : function(function), calibrated(function.clone()), pipeline(pipeline),
        scheme(pipeline.getScheme()), judge(judge), wanted(wanted) {}

  FailureOr<Choice> run();

private:
  void restore(func::FuncOp saved, Recipe recipe);
  LogicalResult start(Recipe recipe, WideningGoal &goal);
  FailureOr<Outcome> improve(WideningGoal goal, double margins,
                             double &clipping);
  FailureOr<Outcome> measure() const;
  FailureOr<Plan> create(Recipe recipe, double margins = 1);
  FailureOr<Plan> createRival(const Plan &best);
  FailureOr<Plan> weighMargins(Plan best, Plan plain);
  FailureOr<Plan> findBest();
  bool allowsDynamic() const;
  FailureOr<bool> needsDynamic();
  FailureOr<Plan> findFastest();
  FailureOr<Plan> choose();

  bool meetsGoal(const Plan &plan, double margin = 0) const {
    return !scheme.isProtective ||
           (!plan.outcome.isAbandoned &&
            plan.outcome.verdict.getDemanded().getWorstSqnr() >=
                wanted.minSqnr + margin);
  }

  func::FuncOp function;
  OwningOpRef<func::FuncOp> calibrated;
  Pipeline &pipeline;
  Scheme &scheme;
  const Judge &judge;
  WideningGoal wanted;
  bool hasPlanned = false;
};

} // namespace

/// Returns by how many dB `plan` is better than `other`, both in the worst
/// field and on average.
static double getAdvantage(const Plan &plan, const Plan &other) {
  FieldErrors a = plan.outcome.verdict.getExpected();
  FieldErrors b = other.outcome.verdict.getExpected();
  double advantage = std::min(a.getWorstSqnr() - b.getWorstSqnr(),
                              a.getMeanSqnr() - b.getMeanSqnr());
  // In a confident classifier, one doubtful sample may make up most of that.
  double own = plan.outcome.verdict.heldOut.ofLogits,
         others = other.outcome.verdict.heldOut.ofLogits;
  if (own > 0 && a.noise.size() == 2)
    return std::clamp(toDecibels(others, own), advantage, advantage + kLuck);
  return advantage;
}

void qopt::restoreFunction(func::FuncOp function, func::FuncOp saved) {
  OwningOpRef<func::FuncOp> copy = saved.clone();
  function.getBody().takeBody(copy->getBody());
  function->setAttrs(saved->getAttrDictionary());
}

void Chooser::restore(func::FuncOp saved, Recipe recipe) {
  restoreFunction(function, saved);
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

FailureOr<Outcome> Chooser::improve(WideningGoal goal, double margins,
                                    double &clipping) {
  if ((goal.fitsRanges && failed(equalizeChannels(function, judge, scheme))) ||
      (scheme.runtime && scheme.ioType == "float" &&
       failed(widenBoundaries(function, judge, scheme, goal))))
    return failure();
  FailureOr<double> expected = 0.0;
  if (wanted.fitsRanges)
    expected =
        chooseRanges(function, judge, scheme, {goal.fitsRanges, margins});
  if (failed(expected))
    return failure();
  clipping = *expected;
  // The judge's doubt already allows for some.
  goal.minSqnr += std::max(clipping - judge.getDoubt(), 0.0);
  if (scheme.isProtective || goal.errorRatio)
    return widenLayers(function, judge, scheme, goal);
  if (goal.recovers && failed(recoverWeights(function, judge, scheme)))
    return failure();
  return measure();
}

FailureOr<Outcome> Chooser::measure() const {
  FailureOr<Verdict> verdict =
      judgePlan(function, judge, scheme, wanted.simulates);
  if (failed(verdict))
    return failure();
  return Outcome{*verdict};
}

FailureOr<Plan> Chooser::create(Recipe recipe, double margins) {
  WideningGoal goal = wanted;
  goal.recovers = recipe == Recipe::Fitted ||
                  (recipe == Recipe::Dynamic && judge.getBench().canFit());
  goal.fitsRanges &= goal.recovers;
  if (failed(start(recipe, goal)))
    return failure();
  double clipping = 0;
  FailureOr<Outcome> outcome =
      recipe == Recipe::Cautious || recipe == Recipe::Fitted
          ? improve(goal, margins, clipping)
      : recipe == Recipe::Dynamic ? planDynamic(function, judge, scheme, goal)
      : recipe == Recipe::MinMax && goal.errorRatio
          ? widenLayers(function, judge, scheme, goal)
          : measure();
  if (failed(outcome))
    return failure();
  return Plan{recipe, function.clone(), std::move(*outcome), clipping};
}

/// Returns the plan of min/max, which is not compiled if it clearly loses.
FailureOr<Plan> Chooser::createRival(const Plan &best) {
  if (!wanted.simulates && judge.getCompileRatio() > kSlowToCompile) {
    llvm::SaveAndRestore simulating(wanted.simulates, true);
    FailureOr<Plan> plain = create(Recipe::MinMax);
    if (failed(plain) ||
        (getAdvantage(best, *plain) > kClearLead &&
         (best.outcome.cost <= 1 || !meetsGoal(*plain, -kClearLead))))
      return plain;
  }
  return create(Recipe::MinMax);
}

FailureOr<Plan> Chooser::findBest() {
  // An error ratio alone asks for widening, and for nothing else.
  if (!wanted.recovers)
    return create(Recipe::MinMax);
  bool canFit = judge.getBench().canFit();
  FailureOr<Plan> best = create(canFit ? Recipe::Fitted : Recipe::Cautious);
  if (failed(best) || wanted.errorRatio || best->outcome.isAbandoned)
    return best;
  FailureOr<Plan> plain = createRival(*best);
  if (failed(plain))
    return failure();

  double doubt = judge.getDoubt();
  bool isNeedlesslyWide = best->outcome.cost > 1 && meetsGoal(*plain, doubt);
  if (canFit && (getAdvantage(*best, *plain) < doubt || isNeedlesslyWide)) {
    FailureOr<Plan> cautious = create(Recipe::Cautious);
    if (failed(cautious))
      return failure();
    if (meetsGoal(*cautious) &&
        (cautious->outcome.cost < best->outcome.cost ||
         (cautious->outcome.cost == best->outcome.cost &&
          getAdvantage(*best, *cautious) < doubt)))
      best = std::move(cautious);
  }
  return weighMargins(std::move(*best), std::move(*plain));
}

/// The samples set the ranges of min/max, so it is never seen to clip, and
/// margins only seem to cost. Leaving out each sample shows what they are
/// worth.
FailureOr<Plan> Chooser::weighMargins(Plan best, Plan plain) {
  size_t distinct = judge.getBench().getSelection().distinct;
  if (getAdvantage(best, plain) > -kMarginCost || !meetsGoal(plain) ||
      distinct < kLeastToLeaveOut)
    return best;
  restore(*plain.function, plain.recipe);
  FailureOr<FieldErrors> clipped = measureClipping(function, judge, scheme);
  if (failed(clipped))
    return failure();
  FieldErrors rounded = plain.outcome.verdict.getExpected(), both = rounded;
  for (auto [noise, added] : llvm::zip(both.noise, clipped->getNoise()))
    noise += added;
  plain.clipping = rounded.getMeanSqnr() - both.getMeanSqnr();
  auto holdsUp = [&](const Plan &plan) {
    return getAdvantage(plan, plain) >
           -kMarginCost - kSeenShare * plain.clipping;
  };
  FailureOr<Plan> thin =
      create(best.recipe, holdsUp(best) ? kThinMargins : kThinnerMargins);
  if (failed(thin))
    return failure();
  if (meetsGoal(*thin) && thin->outcome.cost <= best.outcome.cost &&
      holdsUp(*thin))
    return thin;
  if (holdsUp(best) ||
      (judge.getBench().holdsSequence() && distinct < kLeastStepsToLeaveOut))
    return best;
  // Leaving out tends to understate clipping, and no margins clip more than
  // thin ones.
  plain.clipping = std::max(plain.clipping, thin->clipping);
  return meetsGoal(plain, plain.clipping) ? std::move(plain) : std::move(best);
}

bool Chooser::allowsDynamic() const {
  return scheme.isProtective && wanted.recovers && !wanted.errorRatio &&
         scheme.runtime->costs.favoursFloats() && scheme.ioType == "float";
}

/// In a transformer, a few tokens are far louder than the rest, and no fixed
/// scale serves both. With a scale for each row its products can still be int8,
/// and widening would take long to find nothing better.
FailureOr<bool> Chooser::needsDynamic() {
  if (!allowsDynamic() || !readsTokens(judge.getReference()) ||
      judge.getBench().afford(kSearchRuns, 0, 1) > 0)
    return false;
  WideningGoal goal;
  FailureOr<double> sqnr = failed(start(Recipe::Cautious, goal))
                               ? FailureOr<double>()
                               : simulatePlan(function, judge, scheme);
  if (failed(sqnr))
    return failure();
  return *sqnr < wanted.minSqnr - kHopeless;
}

/// Returns the best plan with fixed scales, or that with floats between its
/// layers if that is the faster one.
FailureOr<Plan> Chooser::findFastest() {
  Costs costs(judge.getReference(), scheme);
  double least = 0, narrowest = 0;
  for (size_t step : llvm::seq(judge.getReference().getSteps().size())) {
    least += costs.getTime(step, costs.getQuickestInFloat(step));
    narrowest += costs.getTime(step, Rung::Narrow);
  }
  if (allowsDynamic())
    wanted.maxTime = std::max(kMixedShare * least, kMuchWider * narrowest);
  FailureOr<Plan> fixed = findBest();
  wanted.maxTime = INFINITY;
  if (failed(fixed) || !fixed->outcome.isAbandoned)
    return fixed;
  FailureOr<Plan> dynamic = create(Recipe::Dynamic);
  if (failed(dynamic) ||
      (meetsGoal(*dynamic) &&
       kMixedShare * dynamic->outcome.time <= fixed->outcome.time))
    return dynamic;
  fixed = findBest();
  if (succeeded(fixed) && meetsGoal(*dynamic) &&
      kMixedShare * dynamic->outcome.time <= fixed->outcome.time)
    return dynamic;
  return fixed;
}

/// Leaves the function as the plan has it.
FailureOr<Plan> Chooser::choose() {
  FailureOr<bool> isDynamic = needsDynamic();
  if (failed(isDynamic))
    return failure();
  FailureOr<Plan> best = *isDynamic ? create(Recipe::Dynamic) : findFastest();
  if (succeeded(best) && !meetsGoal(*best) && !wanted.errorRatio &&
      scheme.allowsFloats())
    best = create(Recipe::Float);
  if (succeeded(best))
    restore(*best->function, best->recipe);
  return best;
}

FailureOr<Choice> Chooser::run() {
  // Of many small layers, only the plan that wins in simulation is compiled.
  wanted.simulates = judge.getReference().getSteps().size() >= kManySteps &&
                     judge.getCompileRatio() > kSlowToCompile &&
                     !wanted.errorRatio;
  FailureOr<Plan> best = choose();
  if (succeeded(best) && std::exchange(wanted.simulates, false)) {
    FailureOr<Outcome> real = measure();
    if (failed(real))
      return failure();
    double loss = best->outcome.verdict.getExpected().getWorstSqnr() -
                  real->verdict.getExpected().getWorstSqnr();
    best->outcome.verdict = real->verdict;
    if (!meetsGoal(*best) ||
        (loss > judge.getDoubt() && !meetsGoal(*best, judge.getDoubt())))
      best = choose();
  }
  if (failed(best))
    return failure();
  return Choice{best->recipe, best->clipping};
}

FailureOr<Choice> qopt::choosePlan(func::FuncOp function, Pipeline &pipeline,
                                   const Judge &judge,
                                   const WideningGoal &wanted) {
  return Chooser(function, pipeline, judge, wanted).run();
}
