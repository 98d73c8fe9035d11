//===- Experiment.cpp - Measuring what rounding does to the outputs -------===//

#include "Experiment.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Quantizer/Pipeline.h"
#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

/// What one stage may spend, in multiply-accumulates: some seconds. A budget of
/// work rather than of time keeps the result the same on every machine.
static constexpr double kStageBudget = 1.5e11;
static constexpr size_t kMaxSamples = 512;
/// One sample in this many is held out.
static constexpr size_t kHeldOutPeriod = 4;
static constexpr size_t kMaxSiteGroups = 512;

Rounding qopt::getRounding(QType type) {
  return {getQParam(type).scale, getCoveredRange(type)};
}

void Disturbance::apply(ArrayRef<float> from, float *to, size_t seed) const {
  if (noise.empty())
    return rounding.apply(from, to);
  auto state = static_cast<uint32_t>(seed * 0x9E3779B1u + slot * 0x85EBCA77u);
  auto min = static_cast<float>(rounding.bounds.min);
  auto max = static_cast<float>(rounding.bounds.max);
  for (size_t row = 0; row < from.size(); row += noise.size()) {
    for (size_t c = 0; c < noise.size(); ++c) {
      state = state * 1664525 + 1013904223;
      // Uniform, with a variance of one.
      float unit = static_cast<int32_t>(state) * (1.7320508f * 0x1p-31f);
      float x = from[row + c];
      to[row + c] = x == min || x == max ? x : x + unit * noise[c];
    }
  }
  rounding.apply({to, from.size()}, to);
}

RoundedRun::RoundedRun(const Stepper &stepper, WeightNoise weightNoise)
    : stepper(stepper) {
  for (auto [number, step] : llvm::enumerate(stepper.getSteps())) {
    inputs.emplace_back();
    for (unsigned operand : step.operandNumbers) {
      OpOperand &use = step.op->getOpOperand(operand);
      QType type = getPlannedType(use);
      inputs.back().push_back(type && type != getPlannedType(use.get())
                                  ? std::optional(getRounding(type))
                                  : std::nullopt);
    }
    outputs.emplace_back();
    for (unsigned slot : step.outputs)
      if (QType type = getPlannedType(stepper.getSlots()[slot].value))
        outputs.back().push_back(
            {slot, getRounding(type),
             weightNoise ? weightNoise(number) : ArrayRef<float>()});
  }
}

ArrayRef<float> RoundedRun::readInput(size_t step, size_t index,
                                      const Frame &frame,
                                      std::vector<float> &buffer) const {
  ArrayRef<float> values =
      stepper.getFloats(frame, stepper.getSteps()[step].inputs[index]);
  if (!inputs[step][index])
    return values;
  buffer.resize(values.size());
  inputs[step][index]->apply(values, buffer.data());
  return buffer;
}

void RoundedRun::run(size_t step, const Stepper::Step &code, Frame &frame,
                     size_t seed) const {
  SmallVector<std::vector<float>, 2> buffers(code.inputs.size());
  SmallVector<char *> operands;
  for (auto [index, buffer] : llvm::enumerate(buffers))
    operands.push_back(reinterpret_cast<char *>(
        const_cast<float *>(readInput(step, index, frame, buffer).data())));
  stepper.run(code, frame, operands);
  for (const Disturbance &disturbance : outputs[step]) {
    MutableArrayRef<float> values = stepper.getFloats(frame, disturbance.slot);
    disturbance.apply(values, values.data(), seed);
  }
}

static std::vector<size_t> splitSamples(const Workbench &bench,
                                        bool isHeldOut) {
  std::vector<size_t> all = bench.pickSamples(kMaxSamples), part;
  // Neighbours in a recording are alike, so runs of them are held out together.
  size_t runs = std::min(all.size(), kHeldOutPeriod * kHeldOutPeriod);
  for (auto [position, sample] : llvm::enumerate(all))
    if (runs == 1 ||
        isHeldOut == (position * runs / all.size() % kHeldOutPeriod == 1))
      part.push_back(sample);
  return part;
}

std::vector<size_t> qopt::getHeldOutSamples(const Workbench &bench) {
  return splitSamples(bench, /*isHeldOut=*/true);
}

void qopt::addFaintProbes(func::FuncOp function, Workbench &bench) {
  if (bench.getNumSamples() < 2 ||
      llvm::none_of(function.getOps(),
                    llvm::IsaPred<InstanceNormOp, L2NormalizationOp, LogOp,
                                  RmsNormOp, RsqrtOp>))
    return;
  // They alternate between the samples to fit to and the held-out ones.
  constexpr std::pair<float, float> kGains[] = {
      {1, 0x1p-18f}, {0x1p-18f, 1}, {0x1p-9f, 0x1p-14f}, {0, 0}};
  for (auto [index, gain] : llvm::enumerate(kGains)) {
    for (bool isHeldOut : {false, true}) {
      std::vector<size_t> part = splitSamples(bench, isHeldOut);
      bench.addProbe({part[index * part.size() / std::size(kGains)], gain.first,
                      gain.second});
    }
  }
}

Experiment::Experiment(Workbench &bench, const Scheme &scheme, Stepper loaded)
    : bench(bench), scheme(scheme), stepper(std::move(loaded)),
      fields(stepper) {
  size_t count = afford(1, 64, kMaxSamples), held = count / kHeldOutPeriod;
  fit = thinOut(splitSamples(bench, /*isHeldOut=*/false), count - held);
  heldOut = thinOut(getHeldOutSamples(bench), held);
  for (auto [index, probe] : llvm::enumerate(bench.getProbes()))
    (index % 2 ? heldOut : fit).push_back(probe);
}

std::vector<size_t> Experiment::thin(ArrayRef<size_t> samples,
                                     size_t count) const {
  ArrayRef<size_t> real = samples.take_while(
      [&](size_t sample) { return sample < bench.getNumSamples(); });
  ArrayRef<size_t> probes = samples.drop_front(real.size());
  std::vector<size_t> kept =
      thinOut(real, count - std::min(probes.size(), count / 4));
  llvm::append_range(kept, probes);
  return kept;
}

FailureOr<Experiment> Experiment::create(func::FuncOp function,
                                         Workbench &bench,
                                         const Scheme &scheme) {
  if (failed(planQParams(function, scheme)))
    return failure();
  FailureOr<Stepper> stepper = bench.load(function);
  if (failed(stepper))
    return failure();
  return Experiment(bench, scheme, std::move(*stepper));
}

size_t Experiment::afford(double runs, size_t least, size_t available) const {
  double count = kStageBudget / std::max(runs * stepper.estimateWork(), 1.0);
  return std::min<double>(std::max<double>(count, least), available);
}

namespace {
/// Runs again the steps that depend on a disturbed tensor.
struct TrialRunner {
  explicit TrialRunner(const Stepper &stepper)
      : stepper(stepper), base(stepper.createFrame(Stepper::Storage::All)),
        scratch(stepper.createFrame(Stepper::Storage::Live)),
        spare(scratch.tensors), ranges(spare.size()) {}

  void setSample(const Sample &sample) {
    stepper.resetState(base);
    stepper.run(base, sample);
    llvm::fill(ranges, std::nullopt);
  }

  /// Leaves the outputs in `scratch`.
  void run(const Trial &trial, size_t seed) {
    scratch.tensors = base.tensors;
    stepper.resetState(scratch);
    const Disturbance *next = trial.begin();
    auto disturbBefore = [&](unsigned end) {
      for (; next != trial.end() && next->slot < end; ++next) {
        if (!isChanged(next->slot) && isHarmless(*next))
          continue;
        next->apply(stepper.getFloats(scratch, next->slot),
                    reinterpret_cast<float *>(spare[next->slot]), seed);
        scratch.tensors[next->slot] = spare[next->slot];
      }
    };
    disturbBefore(stepper.getInputs().size());
    for (const Stepper::Step &step : stepper.getSteps()) {
      if (step.isStateful || llvm::any_of(step.inputs, [&](unsigned slot) {
            return isChanged(slot);
          })) {
        for (unsigned slot : step.outputs)
          scratch.tensors[slot] = spare[slot];
        stepper.run(step, scratch);
      }
      if (!step.outputs.empty())
        disturbBefore(step.outputs.back() + 1);
    }
  }

  bool isChanged(unsigned slot) const {
    return scratch.tensors[slot] != base.tensors[slot];
  }

  /// A clamp that this sample does not reach needs no run.
  bool isHarmless(const Disturbance &disturbance) {
    if (disturbance.rounding.step != 0 || !disturbance.noise.empty())
      return false;
    std::optional<Interval> &range = ranges[disturbance.slot];
    if (!range)
      range = findRange(stepper.getFloats(base, disturbance.slot));
    return disturbance.rounding.bounds.hull(*range) ==
           disturbance.rounding.bounds;
  }

  const Stepper &stepper;
  Frame base, scratch;
  std::vector<char *> spare;
  std::vector<std::optional<Interval>> ranges;
  std::vector<FieldErrors> errors;
};
} // namespace

FailureOr<std::vector<FieldErrors>>
Experiment::tryEach(StringRef stage, ArrayRef<Trial> trials,
                    ArrayRef<size_t> samples) const {
  std::vector<FieldErrors> totals(trials.size(), fields.createErrors());
  if (trials.empty())
    return totals;
  std::vector<std::optional<TrialRunner>> runners(bench.getNumWorkers());
  auto work = [&](unsigned worker, size_t position, const Sample &sample) {
    TrialRunner &runner =
        runners[worker] ? *runners[worker] : runners[worker].emplace(stepper);
    runner.setSample(sample);
    runner.errors.assign(trials.size(), fields.createErrors());
    for (auto [trial, errors] : llvm::zip_equal(trials, runner.errors)) {
      runner.run(trial, samples[position]);
      fields.add(errors, stepper, runner.base, runner.scratch);
    }
  };
  auto commit = [&](unsigned worker, size_t) {
    for (auto [total, part] : llvm::zip_equal(totals, runners[worker]->errors))
      total.merge(part);
  };
  if (failed(bench.forEachSample(stage, samples, work, commit)))
    return failure();
  return totals;
}

FailureOr<FieldErrors> Experiment::compareHeldOut(
    const Stepper &model,
    function_ref<void(Frame &, const Sample &, size_t)> compute) {
  struct Worker {
    Frame exact, frame;
    FieldErrors errors;
  };
  std::vector<Worker> workers(bench.getNumWorkers());
  references.resize(heldOut.size());
  auto work = [&](unsigned number, size_t position, const Sample &sample) {
    Worker &worker = workers[number];
    Sample &reference = references[position];
    if (reference.empty()) {
      if (worker.exact.tensors.empty())
        worker.exact = stepper.createFrame(Stepper::Storage::Live);
      stepper.resetState(worker.exact);
      stepper.run(worker.exact, sample);
      for (std::optional<unsigned> slot : stepper.getOutputs()) {
        Array &copy = reference.emplace_back();
        if (!slot || !stepper.holdsFloats(*slot))
          continue;
        copy =
            Array(ElementType::Float32, stepper.getSlots()[*slot].spec.shape);
        llvm::copy(stepper.getFloats(worker.exact, *slot),
                   copy.getValues<float>().begin());
      }
    }
    if (worker.frame.tensors.empty())
      worker.frame = model.createFrame(Stepper::Storage::Live);
    model.resetState(worker.frame);
    compute(worker.frame, sample, heldOut[position]);
    worker.errors = fields.createErrors();
    for (auto [output, slot] : llvm::enumerate(model.getOutputs()))
      if (slot && model.holdsFloats(*slot))
        fields.add(worker.errors, output, reference[output].getValues<float>(),
                   model.getFloats(worker.frame, *slot));
  };
  FieldErrors total = fields.createErrors();
  if (failed(bench.forEachSample("checking", heldOut, work,
                                 [&](unsigned number, size_t) {
                                   total.merge(workers[number].errors);
                                 })))
    return failure();
  return total;
}

FailureOr<FieldErrors> Experiment::simulate(WeightNoise weightNoise) {
  if (failed(planQParams(stepper.getFunction(), scheme)))
    return failure();
  RoundedRun rounded(stepper, weightNoise);
  return compareHeldOut(
      stepper, [&](Frame &frame, const Sample &sample, size_t seed) {
        stepper.setInputs(frame, sample);
        for (auto [number, step] : llvm::enumerate(stepper.getSteps()))
          rounded.run(number, step, frame, seed);
      });
}

FailureOr<FieldErrors> Experiment::measure() {
  func::FuncOp function = stepper.getFunction();
  OwningOpRef<ModuleOp> copy = function->getParentOfType<ModuleOp>().clone();
  auto quantized = copy->lookupSymbol<func::FuncOp>(function.getName());
  if (failed(planQParams(quantized, scheme)) ||
      failed(quantizeWeights(quantized, scheme)) ||
      failed(materializeQParams(quantized, scheme)))
    return failure();
  FailureOr<Stepper> model = bench.load(quantized);
  if (failed(model))
    return failure();
  return compareHeldOut(*model, [&](Frame &frame, const Sample &sample,
                                    size_t) { model->run(frame, sample); });
}

FailureOr<std::vector<ChannelMoments>>
Experiment::measureChannels(ArrayRef<size_t> samples) const {
  std::vector<ChannelMoments> empty;
  for (auto [slot, tensor] : llvm::enumerate(stepper.getSlots()))
    empty.emplace_back(stepper.holdsFloats(slot) && !tensor.spec.shape.empty()
                           ? tensor.spec.shape.back()
                           : 0);
  std::vector<ChannelMoments> totals = empty;
  std::vector<std::pair<Frame, std::vector<ChannelMoments>>> workers(
      bench.getNumWorkers());
  auto work = [&](unsigned number, size_t, const Sample &sample) {
    auto &[frame, moments] = workers[number];
    if (frame.tensors.empty())
      frame = stepper.createFrame(Stepper::Storage::Live);
    moments = empty;
    stepper.resetState(frame);
    stepper.run(frame, sample, [&](unsigned slot) {
      if (!moments[slot].min.empty())
        moments[slot].add(stepper.getFloats(frame, slot));
    });
  };
  auto commit = [&](unsigned number, size_t) {
    for (auto [total, part] : llvm::zip_equal(totals, workers[number].second))
      total.merge(part);
  };
  if (failed(bench.forEachSample("measuring channels", samples, work, commit)))
    return failure();
  return totals;
}

QType Experiment::getSiteType(unsigned slot) const {
  Value value = stepper.getSlots()[slot].value;
  auto isNarrow = [](QType type) {
    return type && getPrecision(type) != Precision::Int16;
  };
  // An op that only moves codes rounds nothing, but one that averages them
  // does.
  QType own = getPlannedType(value);
  Operation *producer = value.getDefiningOp();
  if (isNarrow(own) && (getTie(producer, scheme) == Tie::None ||
                        isa<AveragePool2DOp, ResizeBilinearOp>(producer)))
    return own;
  QType coarsest;
  for (OpOperand &use : value.getUses())
    if (QType type = getPlannedType(use);
        isNarrow(type) && type != own &&
        (!coarsest || type.getScale() > coarsest.getScale()))
      coarsest = type;
  return coarsest;
}

std::vector<double> qopt::getRelativeNoise(const FieldErrors &errors) {
  std::vector<double> ratios;
  for (auto [signal, noise] : llvm::zip_equal(errors.signal, errors.noise))
    ratios.push_back(signal > 0 ? noise / signal : 0);
  return ratios;
}

FailureOr<std::vector<SiteGroup>> Experiment::measureSites() const {
  Trial sites;
  for (unsigned slot = 0; slot < stepper.getSlots().size(); ++slot)
    if (QType type = getSiteType(slot))
      sites.push_back({slot, getRounding(type), {}});

  // A trial runs half of the model on average, on at least four samples.
  size_t count = std::min(afford(2, 16, kMaxSiteGroups), sites.size());
  std::vector<Trial> trials(count);
  for (auto [index, site] : llvm::enumerate(sites))
    trials[index * count / sites.size()].push_back(site);
  auto errors = tryEach("measuring sensitivity", trials,
                        thin(fit, afford(static_cast<double>(count), 4, 64)));
  if (failed(errors))
    return failure();
  std::vector<SiteGroup> groups;
  for (auto [trial, error] : llvm::zip_equal(trials, *errors))
    groups.push_back({trial, getRelativeNoise(error)});
  return groups;
}
