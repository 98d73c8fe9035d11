//===- Clip.cpp - Choosing ranges by their effect on the outputs ----------===//

// The noise that a tensor's rounding causes at the outputs falls with the
// square of its range, and clipping adds noise of its own. The first is
// measured once. The second is measured for ever shorter ranges, at each end,
// while the sum falls.

#include "Experiment.h"

#include "qopt/Accuracy/Improve.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace mlir::qopt;

/// The shares of an end of the range that are tried in turn.
static constexpr double kRungs[] = {0.88, 0.76, 0.64, 0.52, 0.4,
                                    0.28, 0.18, 0.1,  0.04, 0.01};
/// A range that causes less of the noise than this is left alone.
static constexpr double kMinShare = 0.002;

namespace {

/// Tensors that share a qparam.
struct Family {
  SmallVector<unsigned> members, sites;
  Interval full, best;
  bool isFixed = false, feedsSoftmax = false;
  /// The weighted noise of rounding over the full range.
  double rounding = 0;
  /// For the lower and the upper end: the noise of clipping there, and whether
  /// a shorter end may still be better.
  double clipping[2] = {0, 0};
  bool isOpen[2] = {false, false};
};

class Clipper {
public:
  explicit Clipper(Experiment &experiment)
      : experiment(experiment), stepper(experiment.stepper),
        encoding(experiment.scheme.getActivationEncoding(
            experiment.scheme.precision)) {}

  LogicalResult run();

private:
  void findFamilies();
  LogicalResult weighFamilies();
  LogicalResult descend(double rung, ArrayRef<size_t> samples);
  LogicalResult applyConfirmed();

  double weigh(ArrayRef<double> noise) const {
    return std::inner_product(noise.begin(), noise.end(), weights.begin(), 0.0);
  }
  Trial createTrial(const Family &family, Rounding rounding) const {
    return llvm::map_to_vector<1>(family.sites, [&](unsigned slot) {
      return Disturbance{slot, rounding, {}};
    });
  }
  Rounding getRoundingFor(Interval range) const {
    QParam qparam = encoding.choose(range);
    return {qparam.scale, encoding.getCoveredRange(qparam)};
  }

  Experiment &experiment;
  const Stepper &stepper;
  Encoding encoding;
  std::vector<Family> families;
  llvm::IntEqClasses familyOf;
  /// Each field counts by the inverse of its total noise.
  std::vector<double> weights;
};

} // namespace

/// Returns whether the qparam of `value` does not come from its range.
static bool hasFixedQParam(Value value) {
  Operation *producer = value.getDefiningOp();
  auto rule = dyn_cast_if_present<QParamOpInterface>(producer);
  return isa_and_present<DequantizeOp>(producer) ||
         llvm::any_of(value.getUsers(), llvm::IsaPred<QuantizeOp>) ||
         (rule && (getBoundedFunction(producer) ||
                   rule.getQParamRule().kind == QParamKind::IntegerScale));
}

void Clipper::findFamilies() {
  ArrayRef<Stepper::Slot> slots = stepper.getSlots();
  familyOf.grow(slots.size());
  for (const Stepper::Step &step : stepper.getSteps())
    if (isPlanned(step.op) && getTie(step.op, experiment.scheme) != Tie::None)
      for (auto [input, number] : llvm::zip(step.inputs, step.operandNumbers))
        for (unsigned output : step.outputs)
          if (QType own = getPlannedType(slots[input].value);
              stepper.holdsFloats(input) && stepper.holdsFloats(output) &&
              (own ? own == getPlannedType(step.op->getOpOperand(number))
                   : !hasFixedQParam(slots[input].value)))
            familyOf.join(input, output);
  familyOf.compress();

  families.resize(familyOf.getNumClasses());
  for (auto [slot, tensor] : llvm::enumerate(slots)) {
    if (!stepper.holdsFloats(slot))
      continue;
    Family &family = families[familyOf[slot]];
    family.members.push_back(slot);
    family.isFixed |= hasFixedQParam(tensor.value);
    family.feedsSoftmax |=
        llvm::any_of(tensor.value.getUsers(), [](Operation *user) {
          return getBoundedFunction(user) == BoundedFunction::Softmax;
        });
    if (experiment.getSiteType(slot))
      family.sites.push_back(slot);
    family.best = family.full =
        family.full.hull(getRange(tensor.value).including(0));
  }
}

LogicalResult Clipper::weighFamilies() {
  FailureOr<std::vector<SiteGroup>> groups = experiment.measureSites();
  if (failed(groups))
    return failure();
  weights.assign(experiment.fields.size(), 0);
  for (const SiteGroup &group : *groups)
    for (auto [total, noise] : llvm::zip_equal(weights, group.noise))
      total += noise;
  // An output with many fields counts no more than one without.
  std::map<size_t, double> fieldsOfOutput;
  for (size_t field = 0; field < weights.size(); ++field)
    fieldsOfOutput[experiment.fields.getOutput(field)] += weights[field] > 0;
  for (auto [field, weight] : llvm::enumerate(weights))
    if (weight > 0)
      weight =
          1 / (weight * fieldsOfOutput[experiment.fields.getOutput(field)]);

  for (const SiteGroup &group : *groups)
    for (const Disturbance &site : group.roundings)
      families[familyOf[site.slot]].rounding +=
          weigh(group.noise) / static_cast<double>(group.roundings.size());
  llvm::erase_if(families, [](const Family &family) {
    return family.isFixed || family.rounding < kMinShare ||
           !family.full.isFinite();
  });
  llvm::sort(families, [](const Family &a, const Family &b) {
    return std::tie(b.rounding, a.members[0]) <
           std::tie(a.rounding, b.members[0]);
  });
  return success();
}

LogicalResult Clipper::descend(double rung, ArrayRef<size_t> samples) {
  constexpr double Interval::*kEnds[] = {&Interval::min, &Interval::max};
  std::vector<Trial> trials;
  SmallVector<std::pair<Family *, int>> tried;
  for (Family &family : families) {
    for (int end : {0, 1}) {
      if (!family.isOpen[end])
        continue;
      Rounding clamp;
      clamp.bounds.*kEnds[end] = family.full.*kEnds[end] * rung;
      trials.push_back(createTrial(family, clamp));
      tried.emplace_back(&family, end);
    }
  }
  auto errors = experiment.tryEach("choosing ranges", trials, samples);
  if (failed(errors))
    return failure();

  for (auto [which, error] : llvm::zip_equal(tried, *errors)) {
    auto [family, end] = which;
    auto getRoundingNoise = [&](Interval range) {
      return family->rounding *
             std::pow(range.width() / family->full.width(), 2);
    };
    Interval shorter = family->best;
    shorter.*kEnds[end] = family->full.*kEnds[end] * rung;
    double clipping = weigh(getRelativeNoise(error));
    family->isOpen[end] =
        getRoundingNoise(shorter) + clipping <
        getRoundingNoise(family->best) + family->clipping[end];
    if (family->isOpen[end]) {
      family->best = shorter;
      family->clipping[end] = clipping;
    }
  }
  return success();
}

LogicalResult Clipper::applyConfirmed() {
  llvm::erase_if(families, [](const Family &family) {
    return family.best == family.full;
  });
  std::vector<Trial> trials;
  for (const Family &family : families)
    for (Interval range : {family.full, family.best})
      trials.push_back(createTrial(family, getRoundingFor(range)));
  auto errors = experiment.tryEach(
      "checking ranges", trials,
      experiment.thin(
          experiment.heldOut,
          experiment.afford(families.size(), 16, experiment.heldOut.size())));
  if (failed(errors))
    return failure();
  SmallVector<std::pair<Value, Interval>> clips;
  for (auto [i, family] : llvm::enumerate(families))
    if (weigh(getRelativeNoise((*errors)[2 * i + 1])) <
        weigh(getRelativeNoise((*errors)[2 * i])))
      for (unsigned slot : family.members)
        clips.emplace_back(stepper.getSlots()[slot].value, family.best);

  // Where noise is large, what helps alone need not help together.
  FailureOr<FieldErrors> before = experiment.simulate();
  for (auto [value, range] : clips)
    setClip(value, getRange(value).clampedTo(range));
  FailureOr<FieldErrors> after =
      failed(before) ? before : experiment.simulate();
  if (failed(after))
    return failure();
  if (after->getMeanSqnr() <= before->getMeanSqnr())
    for (Value value : llvm::make_first_range(clips))
      setClip(value, {});
  return success();
}

LogicalResult Clipper::run() {
  if (encoding.bits > 8 || experiment.fit == experiment.heldOut)
    return success();
  findFamilies();
  if (failed(weighFamilies()))
    return failure();

  // Clipping shows only in rare samples, so few families get many of those. A
  // family costs about two runs of the model on each.
  constexpr size_t kLeastSamples = 40;
  families.resize(experiment.afford(2 * kLeastSamples, 4, families.size()));
  std::vector<size_t> samples = experiment.thin(
      experiment.fit,
      experiment.afford(2 * static_cast<double>(families.size()), kLeastSamples,
                        experiment.fit.size()));
  for (Family &family : families) {
    // A softmax's lowest logit is already the highest that still masks.
    family.isOpen[0] =
        -family.full.min > 0.05 * family.full.width() && !family.feedsSoftmax;
    family.isOpen[1] = family.full.max > 0.05 * family.full.width();
  }
  for (double rung : kRungs)
    if (failed(descend(rung, samples)))
      return failure();
  return applyConfirmed();
}

LogicalResult qopt::clipRanges(func::FuncOp function, Workbench &bench,
                               const Scheme &scheme) {
  FailureOr<Experiment> experiment =
      Experiment::create(function, bench, scheme);
  return failed(experiment) ? failure() : Clipper(*experiment).run();
}
