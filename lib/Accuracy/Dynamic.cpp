//===- Dynamic.cpp - Scales that are taken at run time --------------------===//

// In a transformer, a few tokens are far louder than the rest, and no fixed
// scale serves both. With a scale for each row its products can still be int8.

#include "qopt/Accuracy/Improve.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Transforms.h"
#include "qopt/Support/Sort.h"

using namespace mlir;
using namespace mlir::qopt;

/// The time of float over that of int8. Kernels for int16 are no faster.
static constexpr double kFloatCost = 4;
/// A search flatters the plan that it finds, so that aims this many dB higher.
static constexpr double kSearchMargin = 1.5;

FailureOr<double> qopt::estimateTime(func::FuncOp function,
                                     const Workbench &bench) {
  FailureOr<Stepper> stepper = Stepper::plan(function, bench.getInputShapes());
  if (failed(stepper))
    return failure();
  double time = 0;
  for (const Stepper::Step &step : stepper->getSteps()) {
    double work = stepper->estimateWork(step), macs = stepper->countMacs(step);
    // A dynamic layer passes over its input twice more.
    if (step.op->hasAttr(kDynamicRangeAttr))
      time += macs + 2 * kFloatCost * (work - macs);
    else
      time +=
          getPrecision(step.op) == Precision::Int8 ? work : kFloatCost * work;
  }
  return time;
}

namespace {
struct DynamicLayer {
  void restore() {
    op.getWeightsMutable().set(weights);
    op->removeAttr(kDynamicRangeAttr);
    op.setAsymmetricInputs(false);
  }

  FullyConnectedOp op;
  Value weights;
  size_t step;
  /// What it alone adds to the worst field.
  double noise = 0;
};
} // namespace

/// Runs the float model with one layer at a time taken from the `rounded` one.
static LogicalResult measureNoise(MutableArrayRef<DynamicLayer> layers,
                                  const Judge &judge,
                                  const Judge::Candidate &exact,
                                  const Stepper &rounded, size_t field) {
  Workbench &bench = judge.getBench();
  const Stepper &stepper = exact.stepper;
  std::vector<size_t> samples = getNumbers(bench.pickHeldOut(
      bench.afford(static_cast<double>(layers.size()), 2, 16)));
  llvm::append_range(samples, bench.getProbes());
  std::vector<std::vector<double>> noise(samples.size());
  auto work = [&](unsigned, size_t position, const Sample &sample) {
    Frame reference = stepper.createFrame(Stepper::Storage::Live),
          frame = stepper.createFrame(Stepper::Storage::Live);
    bench.seek(stepper, reference, samples[position]);
    std::vector<char> state = reference.state;
    stepper.run(reference, sample);
    for (const DynamicLayer &layer : layers) {
      frame.state = state;
      stepper.setInputs(frame, sample);
      for (auto [number, step] : llvm::enumerate(stepper.getSteps()))
        stepper.run(number == layer.step ? rounded.getSteps()[number] : step,
                    frame);
      noise[position].push_back(
          judge.compareRuns(exact, reference, frame).getNoise()[field]);
    }
  };
  if (failed(bench.forEachSample("measuring sensitivity", samples, work)))
    return failure();
  for (ArrayRef<double> ofSample : noise)
    for (auto [layer, own] : llvm::zip_equal(layers, ofSample))
      layer.noise += own;
  return success();
}

FailureOr<Outcome> qopt::planDynamicLayers(func::FuncOp function,
                                           const Judge &judge,
                                           const WideningGoal &goal) {
  FailureOr<Judge::Candidate> exact = judge.admit(function);
  if (failed(exact))
    return failure();
  std::vector<DynamicLayer> layers;
  for (auto [number, step] : llvm::enumerate(exact->stepper.getSteps())) {
    auto layer = dyn_cast<FullyConnectedOp>(step.op);
    if (!layer || !canBeDynamic(layer) || goal.fixedOps.contains(layer))
      continue;
    layers.push_back({layer, layer.getWeights(), number});
    if (failed(makeDynamic(layer)))
      return failure();
  }

  for (double margin = 0;; margin = kSearchMargin) {
    FailureOr<Judge::Candidate> model = judge.admit(function);
    FailureOr<Verdict> verdict =
        failed(model) ? FailureOr<Verdict>() : judge.measure(*model);
    if (failed(verdict))
      return failure();
    FieldErrors errors = verdict->getDemanded();
    double deficit =
        goal.minSqnr + judge.getDoubt() + margin - errors.getWorstSqnr();
    if (deficit <= 0 || layers.empty()) {
      eraseDeadOps(function);
      return Outcome{*verdict};
    }
    std::vector<double> fields = errors.getNoise();
    if (margin == 0) {
      if (failed(measureNoise(layers, judge, *exact, model->stepper,
                              llvm::max_element(fields) - fields.begin())))
        return failure();
      sortByKey(layers, [&](const DynamicLayer &layer) {
        return layer.noise / exact->stepper.estimateWork(
                                 exact->stepper.getSteps()[layer.step]);
      });
    }
    // The noisiest for their time go back to float.
    double left = llvm::sum_of(
        llvm::map_range(layers, std::mem_fn(&DynamicLayer::noise)));
    double allowed =
        left * std::pow(10, -(deficit + kSearchMargin - margin + 0.5) / 10);
    do {
      left -= layers.back().noise;
      layers.back().restore();
      layers.pop_back();
    } while (left > allowed && !layers.empty());
  }
}
