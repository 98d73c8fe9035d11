//===- Fields.cpp - The kinds of values in a model's outputs --------------===//

#include "Fields.h"

#include "qopt/Accuracy/Compare.h"
#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

/// A tensor of rank 3 or more with rows this short is a table.
static constexpr int64_t kMaxColumns = 8;
/// More parts than this are steps or tiles of one kind of value.
static constexpr size_t kMaxParts = 32;

void FieldErrors::merge(const FieldErrors &other) {
  signal.resize(other.signal.size());
  noise.resize(other.noise.size());
  for (size_t field = 0; field < signal.size(); ++field) {
    signal[field] += other.signal[field];
    noise[field] += other.noise[field];
  }
  absolute += other.absolute;
}

double FieldErrors::getWorstSqnr() const {
  double worst = toDecibels(1, 0);
  for (auto [power, error] : llvm::zip_equal(signal, noise))
    if (power > 0)
      worst = std::min(worst, toDecibels(power, error));
  return worst;
}

double FieldErrors::getMeanSqnr() const {
  double sum = 0, count = 0;
  for (auto [power, error] : llvm::zip_equal(signal, noise)) {
    sum += power > 0 ? toDecibels(power, error) : 0;
    count += power > 0;
  }
  return count > 0 ? sum / count : 0;
}

static bool joinsOrArranges(Operation *op) {
  if (!isPropagating(op) || getFusedKindOf(op) != FusedKind::None)
    return false;
  TieKind kind = cast<QParamOpInterface>(op).getQParamRule().tie;
  return kind == TieKind::View || kind == TieKind::Join;
}

/// Finds the operand that each element of `output` comes from, by running the
/// last ops on tensors that hold their own number.
static std::vector<uint8_t> traceParts(const Stepper &stepper,
                                       unsigned output) {
  std::set<size_t> tail;
  SetVector<unsigned> reached;
  SmallVector<unsigned> sources;
  reached.insert(output);
  for (size_t i = 0; i < reached.size(); ++i) {
    std::optional<size_t> producer = stepper.getSlots()[reached[i]].producer;
    const Stepper::Step *step =
        producer ? &stepper.getSteps()[*producer] : nullptr;
    if (step && joinsOrArranges(step->op) &&
        llvm::all_of(step->inputs, [&](unsigned slot) {
          return stepper.holdsFloats(slot);
        })) {
      tail.insert(*producer);
      reached.insert_range(step->inputs);
    } else {
      sources.push_back(reached[i]);
    }
  }
  if (sources.size() < 2 || sources.size() >= kMaxParts)
    return {};

  // Labels that no constant operand is likely to equal; those form part 0.
  constexpr float kUnit = 0x1.234p-40f;
  Frame frame = stepper.createFrame(Stepper::Storage::All);
  for (auto [index, slot] : llvm::enumerate(sources))
    llvm::fill(stepper.getFloats(frame, slot), kUnit * (index + 1));
  for (size_t step : tail)
    stepper.run(stepper.getSteps()[step], frame);
  std::vector<uint8_t> parts;
  for (float label : stepper.getFloats(frame, output))
    parts.push_back(label > 0 && label / kUnit < kMaxParts ? label / kUnit : 0);
  return parts;
}

Fields::Fields(const Stepper &stepper) {
  for (auto [number, slot] : llvm::enumerate(stepper.getOutputs())) {
    auto addFields = [&, number = number](size_t count) {
      outputOfField.insert(outputOfField.end(), count, number);
      return outputOfField.size() - count;
    };
    Output &output = outputs.emplace_back();
    output.whole = addFields(1);
    if (!slot || !stepper.holdsFloats(*slot))
      continue;
    ArrayRef<int64_t> shape = stepper.getSlots()[*slot].spec.shape;
    if (shape.size() >= 3 && shape.back() > 1 && shape.back() <= kMaxColumns)
      output.columns = shape.back();
    output.firstColumn = addFields(output.columns);
    output.parts = traceParts(stepper, *slot);
    if (!output.parts.empty())
      output.firstPart = addFields(*llvm::max_element(output.parts) + 1);
  }
}

FieldErrors Fields::createErrors() const {
  return {std::vector<double>(size()), std::vector<double>(size())};
}

void Fields::add(FieldErrors &errors, size_t number, ArrayRef<float> reference,
                 ArrayRef<float> actual) const {
  const Output &output = outputs[number];
  double signal = 0, noise = 0, absolute = 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    double x = reference[i];
    if (!(std::abs(x) < kSentinelMagnitude))
      continue;
    double error = std::isfinite(actual[i]) ? actual[i] - x : 10 * x;
    auto addTo = [&](size_t field) {
      errors.signal[field] += x * x;
      errors.noise[field] += error * error;
    };
    signal += x * x;
    noise += error * error;
    absolute += std::abs(error);
    if (output.columns > 0)
      addTo(output.firstColumn + i % output.columns);
    if (!output.parts.empty())
      addTo(output.firstPart + output.parts[i]);
  }
  errors.signal[output.whole] += signal;
  errors.noise[output.whole] += noise;
  errors.absolute += absolute;
}

void Fields::add(FieldErrors &errors, const Stepper &stepper,
                 const Frame &reference, const Frame &actual) const {
  for (auto [number, slot] : llvm::enumerate(stepper.getOutputs()))
    if (slot && stepper.holdsFloats(*slot))
      add(errors, number, stepper.getFloats(reference, *slot),
          stepper.getFloats(actual, *slot));
}
