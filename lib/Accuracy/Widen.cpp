//===- Widen.cpp - The cheapest layers to keep wider ----------------------===//

// Ordering the remedies for the sources of noise by noise removed over cost
// added gives a path from all 8 bits to all float. Simulation finds how far
// along it the goal is met, and the real integer model has the last word.

#include "NoiseSources.h"
#include "SmallWeights.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Quantizer/Pipeline.h"
#include "qopt/Quantizer/Transforms.h"
#include "qopt/Support/Sort.h"

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qopt;

/// A search among many plans flatters the one that it finds, so a widened model
/// aims this many dB above the goal, beyond the judge's own doubt.
static constexpr double kMarginOnceWide = 2.5;
/// A model for which 8 bits are hopeless also errs more on unseen data, so each
/// further dB of the miss adds to the margin, up to a limit.
static constexpr double kMarginPerMiss = 1, kMaxMargin = 4;
/// Stands in for `kHopeless` where building a plan takes long.
static constexpr double kHardlyHopeful = 3;
static constexpr int kMaxRounds = 5;
/// A plan with this many dB to spare is searched for once more.
static constexpr double kAmple = 5;
/// Narrowing single layers again hardly makes a plan this much faster.
static constexpr double kMostPruned = 1.1;

/// Each op has three rungs to stand on: the quickest, one that keeps only its
/// weights in 8 bits, and float.
static int getRank(Rung rung) {
  return rung == Rung::Float
             ? 2
             : rung == Rung::Wide || rung == Rung::NarrowWeights;
}

namespace {

using Plan = std::vector<Rung>;

struct Move {
  const NoiseSource *source;
  int rank;
};

class Widener {
public:
  Widener(Experiment &experiment, const WideningGoal &goal, LayerNoise noise)
      : experiment(experiment), stepper(experiment.getStepper()),
        scheme(experiment.scheme), goal(goal), costs(stepper, scheme),
        layerNoise(std::move(noise)),
        skipsCodes(costs.favoursFloats() && !goal.errorRatio) {
    for (const Stepper::Step &step : stepper.getSteps()) {
      narrow.push_back(getPrecision(step.op));
      start.push_back(getRung(narrow.back()));
      narrowable.push_back(canNarrowWeights(step.op));
    }
    present = start;
  }

  void narrowFloatLayers();
  /// Returns whether it changed the function, for a goal that is in doubt.
  FailureOr<bool> smooth();
  FailureOr<Outcome> run();

private:
  /// Returns by how many dB the errors miss the goal.
  double getDeficit(const FieldErrors &errors, double above) const {
    return goal.errorRatio
               ? -2 * toDecibels(maxError, errors.absolute / errors.weight)
               : goal.minSqnr + above - errors.getWorstSqnr();
  }
  double getCost(const Plan &plan, ArrayRef<size_t> steps) const;

  /// Returns what `step` becomes if `rank` is asked of it.
  Rung widen(size_t step, Rung rung, int rank) const;
  /// Returns the cost that widening `steps` would add to `plan`, or nothing if
  /// that changes none. `least` becomes the least of their ranks.
  std::optional<double> price(Plan &plan, ArrayRef<size_t> steps, int rank,
                              int &least) const;
  void widen(Plan &plan, ArrayRef<size_t> steps, int rank) const;
  void removeIslands(Plan &plan) const;
  Plan follow(ArrayRef<Move> moves) const;
  LogicalResult assign(const Plan &plan);
  FailureOr<FieldErrors> simulate(const Plan &plan);
  FailureOr<Verdict> build(const Plan &plan, int64_t maxCode = INT8_MAX);

  std::vector<Move> orderMoves(ArrayRef<NoiseSource> sources) const;
  FailureOr<Plan> search(ArrayRef<Move> moves, double offset);
  LogicalResult setErrorTarget();
  FailureOr<Verdict> buildStart(const FieldErrors &simulated);

  Experiment &experiment;
  const Stepper &stepper;
  const Scheme &scheme;
  const WideningGoal &goal;
  Costs costs;
  LayerNoise layerNoise;
  Plan start, present;
  /// For each step, its first precision, and whether its weights alone can get
  /// 8 bits.
  std::vector<Precision> narrow;
  std::vector<bool> narrowable;
  /// Whether floats take the place of 16-bit codes.
  bool skipsCodes;
  double maxError = 0, margin = 0;
  /// What a weight in float costs beside its time.
  double sizeCost = 0;
  /// The operands that layers had before their weights were recovered.
  SmallVector<std::pair<Operation *, SmallVector<Value>>> originals;
};

} // namespace

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

void Widener::narrowFloatLayers() {
  for (auto [step, rung] : llvm::enumerate(start))
    if (rung == Rung::Float &&
        !goal.fixedOps.contains(stepper.getSteps()[step].op))
      rung = costs.getQuickestInFloat(step);
}

double Widener::getCost(const Plan &plan, ArrayRef<size_t> steps) const {
  double cost = costs.getTime(plan, steps);
  for (size_t step : steps)
    if (plan[step] == Rung::Float)
      cost += sizeCost * costs.countWeights(step);
  return cost;
}

Rung Widener::widen(size_t step, Rung rung, int rank) const {
  Operation *op = stepper.getSteps()[step].op;
  if (getRank(rung) >= rank || goal.fixedOps.contains(op))
    return rung;
  Rung widest = scheme.allowsFloats() ? Rung::Float : rung;
  auto magnifying = dyn_cast<MagnifyingOpInterface>(op);
  if (rank == 2 || (magnifying && magnifying.hasPole()))
    return widest;
  if (skipsCodes)
    return narrowable[step] ? Rung::NarrowWeights : widest;
  return supportsPrecision(op, Precision::Int16, scheme) ? Rung::Wide : widest;
}

void Widener::widen(Plan &plan, ArrayRef<size_t> steps, int rank) const {
  for (size_t step : steps)
    plan[step] = widen(step, plan[step], rank);
}

std::optional<double> Widener::price(Plan &plan, ArrayRef<size_t> steps,
                                     int rank, int &least) const {
  auto read = [&] {
    return llvm::map_to_vector(steps, [&](size_t step) { return plan[step]; });
  };
  auto before = read();
  widen(plan, steps, rank);
  auto after = read();
  if (before == after)
    return std::nullopt;
  least = *llvm::min_element(llvm::map_to_vector(after, getRank));
  double cost = getCost(plan, steps);
  for (auto [step, rung] : llvm::zip_equal(steps, before))
    plan[step] = rung;
  return cost - getCost(plan, steps);
}

/// Widens the runs of 8-bit ops, and single ones, that save less time than the
/// conversions around them take.
void Widener::removeIslands(Plan &plan) const {
  if (plan == start || goal.errorRatio)
    return;
  llvm::IntEqClasses islands(plan.size());
  for (auto [slot, tensor] : llvm::enumerate(stepper.getSlots()))
    for (size_t reader : costs.getReaders(slot))
      if (tensor.producer && plan[*tensor.producer] == Rung::Narrow &&
          plan[reader] == Rung::Narrow)
        islands.join(*tensor.producer, reader);
  std::vector<SmallVector<size_t>> groups(plan.size());
  for (size_t step : llvm::seq(plan.size())) {
    if (plan[step] != Rung::Narrow)
      continue;
    groups[islands.findLeader(step)].push_back(step);
    groups.push_back({step});
  }
  int least = 0;
  for (ArrayRef<size_t> steps : groups)
    if (price(plan, steps, 1, least).value_or(0) < 0)
      widen(plan, steps, 1);
}

Plan Widener::follow(ArrayRef<Move> moves) const {
  Plan plan = start;
  for (Move move : moves)
    widen(plan, move.source->steps, move.rank);
  removeIslands(plan);
  return plan;
}

LogicalResult Widener::assign(const Plan &plan) {
  for (auto &[op, operands] : originals)
    op->setOperands(operands);
  originals.clear();
  for (auto [number, step, rung, old] :
       llvm::enumerate(stepper.getSteps(), plan, present)) {
    if (rung == old)
      continue;
    setPrecision(step.op, rung == Rung::Narrow ? narrow[number]
                          : rung == Rung::Wide ? Precision::Int16
                                               : Precision::Float32);
    setDynamic(step.op, rung == Rung::Dynamic);
  }
  present = plan;
  return planQParams(stepper.getFunction(), scheme);
}

FailureOr<FieldErrors> Widener::simulate(const Plan &plan) {
  if (failed(assign(plan)))
    return failure();
  return experiment.simulate(
      [&](size_t step) { return layerNoise.get(step, plan[step]); });
}

/// Makes the choice in the function, and measures the real result.
FailureOr<Verdict> Widener::build(const Plan &plan, int64_t maxCode) {
  if (failed(assign(plan)))
    return failure();
  DenseSet<Operation *> floatLayers;
  for (auto [step, rung] : llvm::zip_equal(stepper.getSteps(), plan)) {
    if (isa<WeightedOpInterface>(step.op))
      originals.emplace_back(step.op, step.op->getOperands());
    if (rung == Rung::Dynamic || rung == Rung::NarrowWeights)
      floatLayers.insert(step.op);
  }
  if (goal.recovers && failed(recoverWeights(experiment, floatLayers, maxCode)))
    return failure();
  for (Operation *op : llvm::make_first_range(originals))
    if (floatLayers.contains(op) && canNarrowWeights(op) &&
        failed(narrowWeights(cast<WeightedOpInterface>(op))))
      return failure();
  return judgePlan(stepper.getFunction(), experiment.judge, scheme,
                   goal.simulates);
}

//===----------------------------------------------------------------------===//
// The search
//===----------------------------------------------------------------------===//

std::vector<Move> Widener::orderMoves(ArrayRef<NoiseSource> sources) const {
  int ranks = !goal.errorRatio && scheme.allowsFloats() ? 2 : 1;
  // Even a cheap change makes a model harder to read.
  double overhead =
      costs.getTime(start) / static_cast<double>(20 * start.size());

  std::vector<Move> moves;
  Plan plan = start;
  while (true) {
    std::optional<Move> best;
    double bestRatio = -1;
    for (const NoiseSource &source : sources) {
      int before = 2, after = 2;
      for (size_t step : source.steps)
        before = std::min(before, getRank(plan[step]));
      for (int rank = before + 1; rank <= ranks; ++rank) {
        std::optional<double> cost = price(plan, source.steps, rank, after);
        if (!cost)
          continue;
        double gain = std::max(source.noise[before] - source.noise[after], 0.0);
        if (double ratio = gain / (std::max(*cost, 0.0) + overhead);
            ratio > bestRatio) {
          bestRatio = ratio;
          best = {&source, rank};
        }
      }
    }
    if (!best)
      return moves;
    moves.push_back(*best);
    widen(plan, best->source->steps, best->rank);
  }
}

/// Returns the cheapest plan found that simulates `offset` dB above the goal.
FailureOr<Plan> Widener::search(ArrayRef<Move> moves, double offset) {
  bool hasFailed = false;
  auto suffices = [&](const Plan &plan) {
    FailureOr<FieldErrors> errors =
        hasFailed ? FailureOr<FieldErrors>() : simulate(plan);
    hasFailed = failed(errors);
    return hasFailed || getDeficit(*errors, margin) + offset <= 0;
  };
  size_t count = *llvm::partition_point(
      llvm::seq<size_t>(0, moves.size()), [&](size_t length) {
        return !suffices(follow(moves.take_front(length)));
      });
  Plan chosen = follow(moves.take_front(count));
  if (!hasFailed && costs.getTime(chosen) > kMostPruned * goal.maxTime)
    return chosen;

  // A layer was widened with all its neighbours, and may not need it itself.
  auto getSaving = [&](size_t step) {
    double cost = getCost(chosen, step);
    llvm::SaveAndRestore narrowed(chosen[step], start[step]);
    return cost - getCost(chosen, step);
  };
  double least = costs.getTime(chosen) / 500;
  auto widened =
      llvm::filter_to_vector(llvm::seq(start.size()), [&](size_t step) {
        return getSaving(step) > least;
      });
  std::vector<double> savings(start.size());
  for (size_t step : widened)
    savings[step] = getSaving(step);
  sortByKey(widened, [&](size_t step) { return -savings[step]; });
  widened.resize(
      std::min(widened.size(),
               experiment.bench.afford(experiment.getHeldOut().size(), 2, 16)));
  for (size_t step : widened) {
    Rung kept = std::exchange(chosen[step], start[step]);
    if (!suffices(chosen))
      chosen[step] = kept;
  }
  if (hasFailed)
    return failure();
  return chosen;
}

LogicalResult Widener::setErrorTarget() {
  Plan wide = start;
  widen(wide, llvm::to_vector(llvm::seq(wide.size())), 1);
  FailureOr<Verdict> least = build(wide);
  FailureOr<Verdict> most = failed(least) ? least : build(start);
  if (failed(most))
    return failure();
  maxError = std::lerp(least->getExpected().absolute,
                       most->getExpected().absolute, *goal.errorRatio);
  return success();
}

/// Builds the plan that widens nothing, with small weights if they cost little.
FailureOr<Verdict> Widener::buildStart(const FieldErrors &simulated) {
  FailureOr<int64_t> maxCode = INT8_MAX;
  if (goal.recovers && !goal.errorRatio)
    maxCode =
        chooseMaxCode(experiment, layerNoise, start, simulated, goal.minSqnr);
  if (failed(maxCode))
    return failure();
  FailureOr<Verdict> real = build(start, *maxCode);
  // Small weights are never worth a wider layer.
  if (*maxCode < INT8_MAX && succeeded(real) &&
      getDeficit(real->getDemanded(), experiment.judge.getDoubt()) > 0)
    return build(start);
  return real;
}

FailureOr<bool> Widener::smooth() {
  auto layers =
      llvm::filter_to_vector(llvm::seq(start.size()), [&](size_t step) {
        return start[step] == Rung::Dynamic &&
               errsByRow(stepper.getSteps()[step].op);
      });
  if (layers.empty() || !goal.recovers)
    return false;
  FailureOr<FieldErrors> errors = simulate(start);
  if (failed(errors))
    return failure();
  return getDeficit(*errors, kAmple) > 0 &&
         smoothInputs(stepper, layerNoise, layers);
}

FailureOr<Outcome> Widener::run() {
  if (goal.errorRatio && failed(setErrorTarget()))
    return failure();
  FailureOr<FieldErrors> simulated = simulate(start);
  if (failed(simulated))
    return failure();
  double doubt = experiment.judge.getDoubt();
  // How many dB worse the real model is than its simulation.
  double offset = 0, searched = kMarginOnceWide;
  double hopeless = experiment.canTryRanges() ? kHopeless : kHardlyHopeful;
  if (getDeficit(*simulated, doubt) < hopeless || simulated->noise.empty()) {
    FailureOr<Verdict> real = buildStart(*simulated);
    if (failed(real))
      return failure();
    double deficit = getDeficit(real->getDemanded(), doubt);
    if (deficit <= 0 || simulated->noise.empty())
      return Outcome{*real, 1, costs.getTime(start)};
    offset = std::clamp(deficit - getDeficit(*simulated, doubt), -3., 3.);
    // A near miss needs little search.
    searched = std::clamp(1 + deficit, 1., searched);
  }

  // The miss counts against the usual goal, not against a stricter one.
  double miss = std::min(goal.minSqnr, WideningGoal().minSqnr) -
                simulated->getWorstSqnr();
  margin = doubt + std::clamp(searched + kMarginPerMiss * (miss - kHopeless),
                              searched, kMaxMargin);
  if (failed(assign(start)))
    return failure();
  FailureOr<std::vector<NoiseSource>> sources =
      findNoiseSources(experiment, layerNoise, start, *simulated,
                       goal.minSqnr + margin + kMarginOnceWide, skipsCodes);
  if (failed(sources))
    return failure();
  // Four times the size is as bad as four times the time.
  double weights = 1;
  for (size_t step : llvm::seq(start.size()))
    weights += costs.countWeights(step);
  sizeCost = 3 * costs.getTime(start) / weights;
  std::vector<Move> moves = orderMoves(*sources);
  // A plan that holds, to return to if a cheaper one does not.
  std::optional<Plan> ample;
  for (int round = 1;; ++round) {
    FailureOr<Plan> chosen = ample && round > 2    ? *ample
                             : round == kMaxRounds ? follow(moves)
                                                   : search(moves, offset);
    if (failed(chosen))
      return failure();
    double time = costs.getTime(*chosen), cost = time / costs.getTime(start);
    if (time > goal.maxTime)
      return Outcome{{}, cost, time, /*isAbandoned=*/true};
    FailureOr<Verdict> real = build(*chosen);
    if (failed(real))
      return failure();
    double deficit =
        getDeficit(real->getDemanded(), margin - std::max(1.0, margin / 4));
    // Recovery may gain far more than the simulation gave it credit for.
    if (deficit < -kAmple && round == 1 && *chosen != start) {
      ample = *chosen;
      offset += deficit + kAmple / 2;
    } else if (deficit <= 0 || *chosen == follow(moves)) {
      return Outcome{*real, cost, time};
    } else {
      offset += (deficit + 1) * round;
    }
  }
}

namespace {
enum class Start { AsPlanned, InFloat, Smoothed };
} // namespace

static FailureOr<Outcome> widenFrom(Start start, func::FuncOp function,
                                    const Judge &judge, const Scheme &scheme,
                                    const WideningGoal &goal) {
  FailureOr<Experiment> experiment =
      Experiment::create(function, judge, scheme);
  FailureOr<LayerNoise> noise =
      failed(experiment) ? FailureOr<LayerNoise>()
                         : LayerNoise::measure(*experiment, goal.recovers);
  if (failed(noise))
    return failure();
  Widener widener(*experiment, goal, std::move(*noise));
  if (start != Start::AsPlanned)
    widener.narrowFloatLayers();
  FailureOr<bool> isSmoothed =
      start == Start::InFloat ? widener.smooth() : false;
  if (failed(isSmoothed))
    return failure();
  if (*isSmoothed)
    return widenFrom(Start::Smoothed, function, judge, scheme, goal);
  FailureOr<Outcome> outcome = widener.run();
  eraseDeadOps(function);
  return outcome;
}

FailureOr<Outcome> qopt::widenLayers(func::FuncOp function, const Judge &judge,
                                     const Scheme &scheme,
                                     const WideningGoal &goal) {
  return widenFrom(Start::AsPlanned, function, judge, scheme, goal);
}

FailureOr<Outcome> qopt::narrowFloatLayers(func::FuncOp function,
                                           const Judge &judge,
                                           const Scheme &scheme,
                                           const WideningGoal &goal) {
  return widenFrom(Start::InFloat, function, judge, scheme, goal);
}
