//===- Widen.cpp - The cheapest layers to keep wider ----------------------===//

// The noise that each rounding causes at the outputs is measured alone.
// Ordering the remedies by noise removed over time added gives a path from all
// 8 bits to all float. Simulation finds how far along it the goal is met, and
// the real integer model has the last word.

#include "Channels.h"
#include "Experiment.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Quantizer/Pipeline.h"
#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

/// A search among many plans flatters the one that it finds, so a widened model
/// aims this many dB above the goal, beyond the judge's own doubt.
static constexpr double kMarginOnceWide = 2.5;
/// If simulation misses the goal by this many dB, 8 bits alone are not tried.
static constexpr double kHopeless = 8;
/// A model that fragile also errs far more on unseen data, so each further dB
/// of the miss adds to the margin, up to a limit.
static constexpr double kMarginPerMiss = 1, kMaxMargin = 11.5;
static constexpr int kMaxRounds = 5;

static int getRank(Precision precision) {
  return precision == Precision::Float32 ? 2 : precision == Precision::Int16;
}

namespace {

/// A source of noise, and the ops that must all be wider to be rid of it.
struct Source {
  SmallVector<size_t> steps;
  /// What it causes while the narrowest of them has each rank.
  std::array<double, 3> noise{};
};

struct Move {
  const Source *source;
  Precision precision;
};

class Widener {
public:
  Widener(Experiment &experiment, const WideningGoal &goal)
      : experiment(experiment), stepper(experiment.getStepper()),
        scheme(experiment.scheme), goal(goal) {
    for (const Stepper::Step &step : stepper.getSteps()) {
      stepOf[step.op] = start.size();
      start.push_back(getPrecision(step.op));
    }
  }

  FailureOr<Outcome> run();

private:
  using Precisions = std::vector<Precision>;

  /// Returns by how many dB the errors miss the goal.
  double getDeficit(const FieldErrors &errors, double above) const {
    return goal.errorRatio
               ? -2 * toDecibels(maxError, errors.absolute / errors.weight)
               : goal.minSqnr + above - errors.getWorstSqnr();
  }
  double getCost(size_t step, Precision precision) const {
    return stepper.estimateWork(stepper.getSteps()[step]) *
           std::ldexp(1, getRank(precision));
  }
  double getCost(const Precisions &precisions) const;

  /// Returns what `step` becomes if `wanted` is asked of it.
  Precision widen(size_t step, Precision present, Precision wanted) const;
  Precisions follow(ArrayRef<Move> moves) const;
  LogicalResult assign(const Precisions &precisions);
  ArrayRef<float> getWeightNoise(size_t step);
  FailureOr<FieldErrors> simulate(const Precisions &precisions);
  FailureOr<Verdict> build(const Precisions &precisions);

  SmallVector<size_t> getNeighbours(ArrayRef<Disturbance> sites) const;
  LogicalResult findSources(const FieldErrors &overall);
  std::vector<Move> orderMoves() const;
  FailureOr<Precisions> search(ArrayRef<Move> moves, double offset);
  LogicalResult setErrorTarget();

  Experiment &experiment;
  const Stepper &stepper;
  const Scheme &scheme;
  const WideningGoal &goal;
  DenseMap<Operation *, size_t> stepOf;
  Precisions start;
  double maxError = 0, margin = 0;
  std::vector<Source> sources;
  std::vector<ChannelMoments> moments;
  std::map<std::pair<size_t, unsigned>, std::vector<float>> weightNoise;
  /// The operands that layers had before their weights were recovered.
  SmallVector<std::pair<Operation *, SmallVector<Value>>> originals;
};

} // namespace

double Widener::getCost(const Precisions &precisions) const {
  double cost = 0;
  for (auto [step, precision] : llvm::enumerate(precisions))
    cost += getCost(step, precision);
  return cost;
}

Precision Widener::widen(size_t step, Precision present,
                         Precision wanted) const {
  Operation *op = stepper.getSteps()[step].op;
  if (getRank(present) >= getRank(wanted) || goal.fixedOps.contains(op))
    return present;
  Precision widest = scheme.allowsFloats() ? Precision::Float32 : present;
  if (auto magnifying = dyn_cast<MagnifyingOpInterface>(op);
      magnifying && magnifying.hasPole())
    return widest;
  return supportsPrecision(op, wanted, scheme) ? wanted : widest;
}

Widener::Precisions Widener::follow(ArrayRef<Move> moves) const {
  Precisions precisions = start;
  for (Move move : moves)
    for (size_t step : move.source->steps)
      precisions[step] = widen(step, precisions[step], move.precision);
  return precisions;
}

LogicalResult Widener::assign(const Precisions &precisions) {
  for (auto &[op, operands] : originals)
    op->setOperands(operands);
  originals.clear();
  for (auto [step, precision] : llvm::zip_equal(stepper.getSteps(), precisions))
    if (getPrecision(step.op) != precision)
      setPrecision(step.op, precision);
  return planQParams(stepper.getFunction(), scheme);
}

/// Returns the deviation that rounding a layer's weights gives each channel.
ArrayRef<float> Widener::getWeightNoise(size_t number) {
  const Stepper::Step &step = stepper.getSteps()[number];
  std::optional<WeightMatrix> matrix = getWeightMatrix(stepper, step);
  if (!matrix || !isPlanned(step.op))
    return {};
  auto layer = cast<WeightedOpInterface>(step.op);
  Value weights = layer.getWeightOperand().get();
  unsigned bits =
      scheme.getWeightEncoding(getPrecision(layer), Granularity::Layer).bits;
  std::vector<float> &noise = weightNoise[{number, bits}];
  if (!noise.empty() || !isReal(weights))
    return noise;

  WeightPlan plan = planWeights(layer, scheme, readReals(weights), {});
  const ChannelMoments &input = moments[step.inputs[0]];
  double power = 0;
  for (int64_t row = 0; row < matrix->rows; ++row) {
    if (row % (matrix->rows / matrix->groups) == 0) {
      power = 0;
      for (int64_t column = 0; column < matrix->columns; ++column)
        power += input.getVariance(matrix->getInputChannel(row, column));
    }
    // Recovery removes about half of it.
    noise.push_back(plan.get(row).scale *
                    std::sqrt(power / (goal.recovers ? 24 : 12)));
  }
  return noise;
}

FailureOr<FieldErrors> Widener::simulate(const Precisions &precisions) {
  if (failed(assign(precisions)))
    return failure();
  return experiment.simulate([&](size_t step) { return getWeightNoise(step); });
}

/// Makes the choice in the function, and measures the real result.
FailureOr<Verdict> Widener::build(const Precisions &precisions) {
  if (failed(assign(precisions)))
    return failure();
  for (const Stepper::Step &step : stepper.getSteps())
    if (isa<WeightedOpInterface>(step.op))
      originals.emplace_back(step.op, step.op->getOperands());
  if (goal.recovers && failed(recoverWeights(experiment)))
    return failure();
  return judgePlan(stepper.getFunction(), experiment.judge, scheme);
}

/// Returns the steps that write or read the codes of `sites`.
SmallVector<size_t> Widener::getNeighbours(ArrayRef<Disturbance> sites) const {
  SetVector<size_t> steps;
  SmallVector<Value> pending;
  for (const Disturbance &site : sites) {
    const Stepper::Slot &slot = stepper.getSlots()[site.slot];
    if (slot.producer)
      steps.insert(*slot.producer);
    pending.push_back(slot.value);
  }
  while (!pending.empty())
    for (Operation *user : pending.pop_back_val().getUsers())
      if (stepOf.contains(user) && steps.insert(stepOf.at(user)) &&
          isPropagating(user) && isPlanned(user))
        llvm::append_range(pending, user->getResults());
  return steps.takeVector();
}

LogicalResult Widener::findSources(const FieldErrors &overall) {
  // Fields far better than the worst have no say.
  std::vector<double> total = overall.getNoise();
  double threshold =
      std::min(std::pow(10, -(goal.minSqnr + margin + kMarginOnceWide) / 10),
               *llvm::max_element(total) / 2);
  auto weigh = [&](ArrayRef<double> noise) {
    double sum = 0;
    for (auto [own, all] : llvm::zip_equal(noise, total))
      sum += all >= threshold ? own : 0;
    return sum;
  };

  FailureOr<std::vector<SiteGroup>> groups = experiment.measureSites();
  if (failed(groups))
    return failure();
  std::vector<Trial> trials;
  SmallVector<std::pair<size_t, int>> tried;
  Encoding wide = scheme.getActivationEncoding(Precision::Int16);
  for (const SiteGroup &group : *groups) {
    double noise = weigh(group.noise);
    sources.push_back(
        {getNeighbours(group.roundings), {noise, noise / 4096, 0}});
    // Weights keep 8 bits beside 16-bit activations, also if they are computed.
    if (scheme.wideWeightBits == 8 &&
        llvm::any_of(sources.back().steps, [&](size_t step) {
          auto layer =
              dyn_cast<WeightedOpInterface>(stepper.getSteps()[step].op);
          auto *weights =
              layer ? layer.getWeightOperand().get().getDefiningOp() : nullptr;
          return weights && stepOf.contains(weights) &&
                 llvm::is_contained(sources.back().steps, stepOf.at(weights));
        })) {
      sources.back().noise[1] = noise;
    } else if (noise > 1e-3) {
      // Noise this large may not fall in proportion.
      tried.emplace_back(sources.size() - 1, 1);
      for (Disturbance &site : trials.emplace_back(group.roundings)) {
        Value value = stepper.getSlots()[site.slot].value;
        QParam qparam = wide.choose(getRange(value, Precision::Int16, scheme));
        site.rounding = {qparam.scale, wide.getCoveredRange(qparam)};
      }
    }
  }

  Trial layers;
  for (auto [number, step] : llvm::enumerate(stepper.getSteps()))
    if (ArrayRef<float> noise = getWeightNoise(number); !noise.empty())
      layers.push_back(
          {step.outputs[0], {0, getBounds(getFusedKindOf(step.op))}, noise});
  size_t count = std::min(groups->size(), layers.size()), first = trials.size();
  for (auto [index, layer] : llvm::enumerate(layers)) {
    if (first + index * count / layers.size() == trials.size()) {
      trials.emplace_back();
      tried.emplace_back(sources.size(), 0);
      sources.emplace_back();
    }
    trials.back().push_back(layer);
    sources.back().steps.push_back(*stepper.getSlots()[layer.slot].producer);
  }

  auto errors = experiment.tryEach(
      "measuring sensitivity", trials,
      experiment.getFit(experiment.bench.afford(trials.size(), 4, 32)));
  if (failed(errors))
    return failure();
  for (auto [which, error] : llvm::zip_equal(tried, *errors)) {
    std::array<double, 3> &noise = sources[which.first].noise;
    noise[which.second] = weigh(error.getNoise());
    if (which.second == 0 && scheme.wideWeightBits == 8)
      noise[1] = noise[0];
  }
  return success();
}

std::vector<Move> Widener::orderMoves() const {
  SmallVector<Precision> levels{Precision::Int16};
  if (!goal.errorRatio && scheme.allowsFloats())
    levels.push_back(Precision::Float32);
  // Even a cheap change brings conversions, and a model harder to read.
  double overhead = getCost(start) / static_cast<double>(20 * start.size());

  std::vector<Move> moves;
  Precisions present = start;
  while (true) {
    std::optional<Move> best;
    double bestRatio = -1;
    for (const Source &source : sources) {
      for (Precision level : levels) {
        int before = 2, after = 2;
        double cost = 0;
        for (size_t step : source.steps) {
          Precision next = widen(step, present[step], level);
          before = std::min(before, getRank(present[step]));
          after = std::min(after, getRank(next));
          cost += getCost(step, next) - getCost(step, present[step]);
        }
        double gain = std::max(source.noise[before] - source.noise[after], 0.0);
        if (cost > 0 && gain / (cost + overhead) > bestRatio) {
          bestRatio = gain / (cost + overhead);
          best = {&source, level};
        }
      }
    }
    if (!best)
      return moves;
    moves.push_back(*best);
    for (size_t step : best->source->steps)
      present[step] = widen(step, present[step], best->precision);
  }
}

/// Returns the cheapest precisions found that simulate `offset` dB above the
/// goal.
FailureOr<Widener::Precisions> Widener::search(ArrayRef<Move> moves,
                                               double offset) {
  bool hasFailed = false;
  auto suffices = [&](const Precisions &precisions) {
    FailureOr<FieldErrors> errors =
        hasFailed ? FailureOr<FieldErrors>() : simulate(precisions);
    hasFailed = failed(errors);
    return hasFailed || getDeficit(*errors, margin) + offset <= 0;
  };
  size_t count = *llvm::partition_point(
      llvm::seq<size_t>(0, moves.size()), [&](size_t length) {
        return !suffices(follow(moves.take_front(length)));
      });
  Precisions chosen = follow(moves.take_front(count));

  // A layer was widened with all its neighbours, and may not need it itself.
  auto widened =
      llvm::filter_to_vector(llvm::seq(start.size()), [&](size_t step) {
        return chosen[step] != start[step] &&
               getCost(step, chosen[step]) > getCost(chosen) / 500;
      });
  llvm::sort(widened, [&](size_t a, size_t b) {
    return std::pair(getCost(a, chosen[a]), b) >
           std::pair(getCost(b, chosen[b]), a);
  });
  widened.resize(experiment.bench.afford(experiment.getHeldOut().size(), 4,
                                         std::min<size_t>(widened.size(), 32)));
  for (size_t step : widened) {
    Precision kept = std::exchange(chosen[step], start[step]);
    if (!suffices(chosen))
      chosen[step] = kept;
  }
  if (hasFailed)
    return failure();
  return chosen;
}

LogicalResult Widener::setErrorTarget() {
  Precisions wide = start;
  for (auto [step, precision] : llvm::enumerate(wide))
    precision = widen(step, precision, Precision::Int16);
  FailureOr<Verdict> least = build(wide);
  FailureOr<Verdict> most = failed(least) ? least : build(start);
  if (failed(most))
    return failure();
  maxError = std::lerp(least->getExpected().absolute,
                       most->getExpected().absolute, *goal.errorRatio);
  return success();
}

FailureOr<Outcome> Widener::run() {
  auto channels = experiment.measureChannels(experiment.getFit(16));
  if (failed(channels) || (goal.errorRatio && failed(setErrorTarget())))
    return failure();
  moments = std::move(*channels);
  FailureOr<FieldErrors> simulated = simulate(start);
  if (failed(simulated))
    return failure();
  double doubt = experiment.judge.getDoubt();
  // How many dB worse the real model is than its simulation.
  double offset = 0, searched = kMarginOnceWide;
  if (getDeficit(*simulated, doubt) < kHopeless || simulated->noise.empty()) {
    FailureOr<Verdict> real = build(start);
    if (failed(real))
      return failure();
    double deficit = getDeficit(real->getDemanded(), doubt);
    if (deficit <= 0 || simulated->noise.empty())
      return Outcome{*real};
    offset = std::clamp(deficit - getDeficit(*simulated, doubt), -3., 3.);
    // A near miss needs little search.
    searched = std::clamp(1 + deficit, 1., searched);
  }

  // The miss counts against the usual goal, not against a stricter one.
  double miss = std::min(goal.minSqnr, WideningGoal().minSqnr) -
                simulated->getWorstSqnr();
  margin = doubt + std::clamp(searched + kMarginPerMiss * (miss - kHopeless),
                              searched, kMaxMargin);
  if (failed(assign(start)) || failed(findSources(*simulated)))
    return failure();
  std::vector<Move> moves = orderMoves();
  for (int round = 1;; ++round) {
    FailureOr<Precisions> chosen =
        round == kMaxRounds ? follow(moves) : search(moves, offset);
    if (failed(chosen))
      return failure();
    FailureOr<Verdict> real = build(*chosen);
    if (failed(real))
      return failure();
    double deficit =
        getDeficit(real->getDemanded(), margin - std::max(1.0, margin / 4));
    if (deficit <= 0 || *chosen == follow(moves))
      return Outcome{*real, getCost(*chosen) / getCost(start)};
    offset += (deficit + 1) * round;
  }
}

FailureOr<Outcome> qopt::widenLayers(func::FuncOp function, const Judge &judge,
                                     const Scheme &scheme,
                                     const WideningGoal &goal) {
  FailureOr<Experiment> experiment =
      Experiment::create(function, judge, scheme);
  if (failed(experiment))
    return failure();
  FailureOr<Outcome> outcome = Widener(*experiment, goal).run();
  eraseDeadOps(function);
  return outcome;
}
