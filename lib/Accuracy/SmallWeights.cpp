//===- SmallWeights.cpp - Fewer codes for faster sums ---------------------===//

#include "SmallWeights.h"

#include <deque>

using namespace mlir;
using namespace mlir::qopt;

/// Bounds on the weights under which products are summed in 16 bits for longer.
/// One is taken if it costs this few dB, or leaves this many to spare.
static constexpr int64_t kSmallWeightCodes[] = {64, 90};
static constexpr double kSmallWeightLoss = 0.75, kSmallWeightSpare = 12;

FailureOr<int64_t> qopt::chooseMaxCode(const Experiment &experiment,
                                       LayerNoise &layerNoise,
                                       ArrayRef<Rung> plan,
                                       const FieldErrors &usual,
                                       double minSqnr) {
  const RuntimeProfile *runtime = experiment.scheme.runtime;
  if (!runtime || !runtime->favoursSmallWeights || !experiment.bench.canFit())
    return INT8_MAX;
  double least = std::max(std::min(usual.getWorstSqnr() - kSmallWeightLoss,
                                   minSqnr + kSmallWeightSpare),
                          minSqnr + experiment.judge.getDoubt());
  for (int64_t code : kSmallWeightCodes) {
    std::deque<std::vector<float>> louder;
    FailureOr<FieldErrors> errors = experiment.simulate([&](size_t step) {
      ArrayRef<float> noise = layerNoise.get(step, plan[step]);
      if (noise.empty() || plan[step] != Rung::Narrow ||
          cast<WeightedOpInterface>(experiment.getStepper().getSteps()[step].op)
              .getWeightLayout()
              .isDepthwise())
        return noise;
      for (float &deviation : louder.emplace_back(noise))
        deviation *= float(INT8_MAX) / static_cast<float>(code);
      return ArrayRef(louder.back());
    });
    if (failed(errors))
      return failure();
    if (errors->getWorstSqnr() >= least)
      return code;
  }
  return INT8_MAX;
}
