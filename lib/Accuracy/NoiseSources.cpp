//===- NoiseSources.cpp - What each rounding costs ------------------------===//

#include "NoiseSources.h"

#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {
class SourceFinder {
public:
  SourceFinder(const Experiment &experiment, LayerNoise &layerNoise,
               ArrayRef<Rung> plan)
      : experiment(experiment), stepper(experiment.getStepper()),
        scheme(experiment.scheme), layerNoise(layerNoise), plan(plan) {
    for (auto [number, step] : llvm::enumerate(stepper.getSteps()))
      stepOf[step.op] = number;
  }

  FailureOr<std::vector<NoiseSource>> run(const FieldErrors &overall,
                                          double ample, bool skipsCodes);

private:
  SmallVector<size_t> getNeighbours(ArrayRef<Disturbance> sites) const;
  double getShareOfWeights(ArrayRef<size_t> layers);

  const Experiment &experiment;
  const Stepper &stepper;
  const Scheme &scheme;
  LayerNoise &layerNoise;
  ArrayRef<Rung> plan;
  DenseMap<Operation *, size_t> stepOf;
};
} // namespace

/// Returns the steps that write or read the codes of `sites`.
SmallVector<size_t>
SourceFinder::getNeighbours(ArrayRef<Disturbance> sites) const {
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

/// Returns how much of the noise of `layers` is left on the middle rung.
double SourceFinder::getShareOfWeights(ArrayRef<size_t> layers) {
  double left = 0, all = 0;
  for (size_t layer : layers) {
    Rung rung = plan[layer];
    for (float deviation : layerNoise.get(layer, rung))
      all += deviation * deviation;
    for (float deviation : layerNoise.get(
             layer, rung == Rung::Dynamic ? Rung::NarrowWeights : rung))
      left += deviation * deviation;
  }
  return all > 0 && scheme.wideWeightBits == 8 ? left / all : 0;
}

FailureOr<std::vector<NoiseSource>>
SourceFinder::run(const FieldErrors &overall, double ample, bool skipsCodes) {
  // Fields far better than the worst have no say.
  std::vector<double> total = overall.getNoise();
  double threshold =
      std::min(std::pow(10, -ample / 10), *llvm::max_element(total) / 2);
  auto weigh = [&](ArrayRef<double> noise) {
    double sum = 0;
    for (auto [own, all] : llvm::zip_equal(noise, total))
      sum += all >= threshold ? own : 0;
    return sum;
  };

  FailureOr<std::vector<SiteGroup>> groups = experiment.measureSites();
  if (failed(groups))
    return failure();
  std::vector<NoiseSource> sources;
  std::vector<Trial> trials;
  SmallVector<std::pair<size_t, int>> tried;
  Encoding wide = scheme.getActivationEncoding(Precision::Int16);
  for (const SiteGroup &group : *groups) {
    double noise = weigh(group.noise);
    sources.push_back({getNeighbours(group.roundings),
                       {noise, skipsCodes ? 0 : noise / 4096, 0}});
    if (skipsCodes)
      continue;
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
    if (ArrayRef<float> noise = layerNoise.get(number, plan[number]);
        !noise.empty())
      layers.push_back(Disturbance::ofLayer(step, noise));
  size_t count = experiment.countGroups(layers.size()), first = trials.size();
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
    if (which.second == 0)
      noise[1] = noise[0] * getShareOfWeights(sources[which.first].steps);
  }
  return sources;
}

FailureOr<std::vector<NoiseSource>>
qopt::findNoiseSources(const Experiment &experiment, LayerNoise &layerNoise,
                       ArrayRef<Rung> plan, const FieldErrors &overall,
                       double ample, bool skipsCodes) {
  return SourceFinder(experiment, layerNoise, plan)
      .run(overall, ample, skipsCodes);
}
