//===- Compare.cpp - The error between two models -------------------------===//

#include "qopt/Accuracy/Compare.h"

#include "Fields.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Format/Samples.h"
#include "qopt/Numerics/Floats.h"
#include "qopt/Numerics/Histogram.h"
#include "qopt/Quantizer/Config.h"

using namespace mlir;
using namespace mlir::qopt;

static constexpr size_t kHistogramParts = 48;
/// A layer's error is summed over about this many values of each sample.
static constexpr size_t kComparedValues = 1 << 14;
/// The gains of equalized channels are fitted on this many samples.
static constexpr size_t kGainSamples = 8;

static Array toReals(const Array &array, const TensorSpec &spec) {
  Array reals = dequantize(array, spec);
  if (isComplex(reals.getType()))
    return Array::borrow(ElementType::Float32, 2 * array.getNumElements(),
                         array.data());
  return llvm::cantFail(reals.convertTo(ElementType::Float32));
}

/// Gives the real values of `array` the type of `target`.
static Array convert(const Array &array, const TensorSpec &spec,
                     const TensorSpec &target) {
  if (spec.type == target.type && spec.scale == target.scale &&
      spec.zeroPoint == target.zeroPoint)
    return array;
  return llvm::cantFail(convertForTensor(toReals(array, spec), target));
}

static bool isRealValued(const TensorSpec &spec) {
  return spec.type == ElementType::Float32 || spec.isQuantized();
}

static bool areAlike(const TensorSpec &a, const TensorSpec &b) {
  return countElements(a.shape) == countElements(b.shape) &&
         (a.type == b.type ? a.isQuantized() == b.isQuantized()
                           : isRealValued(a) && isRealValued(b));
}

static bool isConversion(Operation *op) {
  return isa<QuantizeOp, DequantizeOp>(op);
}

static StringRef getResultName(func::FuncOp function, size_t number) {
  auto name = function.getResultAttrOfType<StringAttr>(number, kNameAttr);
  return name ? name.getValue() : "";
}

/// Pairs two lists by name if they have the same names, and else by position.
static SmallVector<size_t> pairUp(ArrayRef<std::string> names,
                                  ArrayRef<std::string> others) {
  SmallVector<size_t> positions = llvm::to_vector(llvm::seq(names.size()));
  if (names != others && std::is_permutation(names.begin(), names.end(),
                                             others.begin(), others.end()))
    for (auto [position, name] : llvm::zip_equal(positions, names))
      position = llvm::find(others, name) - others.begin();
  return positions;
}

namespace {

/// Sums for one output.
struct OutputSums {
  ErrorSums error;
  double rows = 0, top1 = 0, top5 = 0;
  double labelled = 0, referenceRight = 0, right = 0;

  void add(ArrayRef<float> reference, ArrayRef<float> actual, size_t width,
           int64_t label);
  void merge(const OutputSums &other) {
    error.merge(other.error);
    for (double OutputSums::*sum :
         {&OutputSums::rows, &OutputSums::top1, &OutputSums::top5,
          &OutputSums::labelled, &OutputSums::referenceRight,
          &OutputSums::right})
      this->*sum += other.*sum;
  }
};

/// A tensor of the second model that has a counterpart in the first.
struct Counterpart {
  unsigned slot;
  std::string name;
  /// The factor of each channel, if they were equalized.
  std::vector<float> gains;
};

struct LayerSums {
  ErrorSums accumulated, own;
  Interval range;
  double clipped = 0;
};

class Comparer {
public:
  Comparer(Workbench &bench, const Stepper &reference, const Stepper &actual)
      : bench(bench), reference(reference), actual(actual), fields(reference),
        workers(bench.getNumWorkers()),
        relevant(findRelevantRanges(reference.getFunction())) {}

  LogicalResult pairBoundaries();
  void pairTensors();
  LogicalResult fitGains(ArrayRef<size_t> samples);
  FailureOr<Comparison> measure(const CompareOptions &options);

private:
  struct Worker {
    Frame reference, actual, alone;
    std::vector<OutputSums> outputs;
    FieldErrors fieldErrors;
    std::vector<LayerSums> layers;
    std::vector<Histogram> histograms;
  };

  void run(Worker &worker, const Sample &sample,
           function_ref<void(unsigned)> observe) const;
  Array getExpected(const Worker &worker, unsigned slot) const;
  void measureLayer(Worker &worker, unsigned slot) const;
  void measureOutputs(Worker &worker, int64_t label) const;
  bool hasOwnError(unsigned slot) const;
  LayerComparison describeLayer(unsigned slot, const LayerSums &sums) const;

  Workbench &bench;
  const Stepper &reference, &actual;
  Fields fields;
  std::vector<Worker> workers;
  DenseMap<Value, Interval> relevant;
  SmallVector<size_t> inputOf, outputOf;
  std::vector<std::optional<Counterpart>> counterparts;
};

} // namespace

void OutputSums::add(ArrayRef<float> reference, ArrayRef<float> actual,
                     size_t width, int64_t label) {
  error.add(reference, actual);
  for (size_t row = 0; row < reference.size(); row += width, ++rows) {
    ArrayRef<float> x = reference.slice(row, width),
                    y = actual.slice(row, width);
    int64_t expected = llvm::max_element(x) - x.begin();
    int64_t chosen = llvm::max_element(y) - y.begin();
    top1 += chosen == expected;
    top5 += llvm::count_if(y, [&](float v) { return v > y[expected]; }) < 5;
    if (label < 0 || width != reference.size())
      continue;
    labelled += 1;
    referenceRight += expected == label;
    right += chosen == label;
  }
}

LogicalResult Comparer::pairBoundaries() {
  func::FuncOp first = reference.getFunction(), second = actual.getFunction();
  Location nowhere = UnknownLoc::get(first.getContext());
  if (first.getNumArguments() != second.getNumArguments() ||
      first.getNumResults() != second.getNumResults())
    return emitError(nowhere, "the models differ in their numbers of inputs or "
                              "outputs");
  auto inputNames = [](const Stepper &model) {
    return llvm::map_to_vector(
        model.getInputs(), [](const TensorSpec &spec) { return spec.name; });
  };
  auto outputNames = [](func::FuncOp function) {
    return llvm::map_to_vector(
        llvm::seq(function.getNumResults()),
        [&](unsigned i) { return getResultName(function, i).str(); });
  };
  inputOf = pairUp(inputNames(actual), inputNames(reference));
  outputOf = pairUp(outputNames(first), outputNames(second));

  for (auto [spec, position] : llvm::zip_equal(actual.getInputs(), inputOf))
    if (!areAlike(spec, reference.getInputs()[position]))
      return emitError(nowhere)
             << "the models differ in the type or the size of "
             << "the input '" << spec.name << "'";
  for (auto [number, slot] : llvm::enumerate(reference.getOutputs()))
    if (std::optional<unsigned> other = actual.getOutputs()[outputOf[number]];
        slot && other &&
        !areAlike(reference.getSlots()[*slot].spec,
                  actual.getSlots()[*other].spec))
      return emitError(nowhere)
             << "the models differ in the type or the size of "
             << "the output '" << getResultName(first, number) << "'";
  return success();
}

void Comparer::pairTensors() {
  llvm::StringMap<unsigned> byName;
  for (auto [number, slot] : llvm::enumerate(reference.getSlots()))
    byName.try_emplace(getTensorName(slot.value), number);
  byName.erase("");

  ArrayRef<Stepper::Slot> slots = actual.getSlots();
  counterparts.resize(slots.size());
  auto pair = [&](unsigned slot, unsigned other, StringRef name) {
    if (!counterparts[slot] &&
        areAlike(slots[slot].spec, reference.getSlots()[other].spec))
      counterparts[slot] = {other, name.str(), {}};
  };
  for (auto [number, position] : llvm::enumerate(inputOf))
    pair(number, position, reference.getInputs()[position].name);
  for (auto [number, slot] : llvm::enumerate(slots)) {
    StringRef name = getTensorName(slot.value), base = getLayerName(slot.value);
    if (byName.contains(name)) {
      pair(number, byName.at(name), base);
    } else if (byName.contains(base) && !slot.spec.shape.empty()) {
      pair(number, byName.at(base), base);
      if (counterparts[number])
        counterparts[number]->gains.assign(slot.spec.shape.back(), 1);
    }
  }
  for (auto [number, slot] : llvm::enumerate(reference.getOutputs()))
    if (auto other = actual.getOutputs()[outputOf[number]]; slot && other)
      pair(*other, *slot, getResultName(reference.getFunction(), number));

  // A conversion changes no real value, so both its sides have one counterpart.
  auto share = [&](unsigned from, unsigned to) {
    if (!counterparts[to])
      counterparts[to] = counterparts[from];
  };
  for (const Stepper::Step &step : llvm::reverse(actual.getSteps()))
    if (isConversion(step.op) && !step.inputs.empty())
      share(step.outputs[0], step.inputs[0]);
  for (const Stepper::Step &step : actual.getSteps())
    if (isConversion(step.op) && !step.inputs.empty())
      share(step.inputs[0], step.outputs[0]);
}

void Comparer::run(Worker &worker, const Sample &sample,
                   function_ref<void(unsigned)> observe) const {
  if (worker.reference.tensors.empty()) {
    worker.reference = reference.createFrame(Stepper::Storage::All);
    worker.actual = actual.createFrame(Stepper::Storage::Live);
    worker.alone = actual.createFrame(Stepper::Storage::Live);
    worker.histograms.resize(actual.getSlots().size());
  }
  reference.run(worker.reference, sample);
  Sample converted;
  for (auto [spec, position] : llvm::zip_equal(actual.getInputs(), inputOf))
    converted.push_back(
        convert(sample[position], reference.getInputs()[position], spec));
  actual.run(worker.actual, converted, observe);
}

/// Returns the real values that `slot` of the second model should hold.
Array Comparer::getExpected(const Worker &worker, unsigned slot) const {
  const Counterpart &other = *counterparts[slot];
  Array reals = toReals(reference.getArray(worker.reference, other.slot),
                        reference.getSlots()[other.slot].spec);
  if (other.gains.empty())
    return reals;
  Array scaled(ElementType::Float32, reals.getShape());
  const float *from = reals.getValues<float>().data();
  for (MutableArrayRef<float> to = scaled.getValues<float>(); !to.empty();
       to = to.drop_front(other.gains.size()))
    for (auto [value, gain] : llvm::zip(to, other.gains))
      value = *from++ * gain;
  return scaled;
}

LogicalResult Comparer::fitGains(ArrayRef<size_t> samples) {
  auto isScaled = [](const std::optional<Counterpart> &other) {
    return other && !other->gains.empty();
  };
  if (llvm::none_of(counterparts, isScaled))
    return success();
  // For each channel, the sums of x * y and of x * x.
  std::vector<std::vector<std::pair<double, double>>> sums(counterparts.size());
  auto work = [&](unsigned number, size_t, const Sample &sample) {
    run(workers[number], sample, [&](unsigned slot) {
      if (!isScaled(counterparts[slot]))
        return;
      sums[slot].resize(counterparts[slot]->gains.size());
      Array x = getExpected(workers[number], slot);
      Array y = toReals(actual.getArray(workers[number].actual, slot),
                        actual.getSlots()[slot].spec);
      size_t channel = 0;
      for (auto [a, b] :
           llvm::zip(x.getValues<float>(), y.getValues<float>())) {
        if (std::isfinite(a * b)) {
          sums[slot][channel].first += double{a} * b;
          sums[slot][channel].second += double{a} * a;
        }
        channel = channel + 1 == sums[slot].size() ? 0 : channel + 1;
      }
    });
  };
  if (failed(bench.forEachSample("comparing", thinOut(samples, kGainSamples),
                                 work, nullptr, /*isSerial=*/true)))
    return failure();
  for (auto [other, channels] : llvm::zip_equal(counterparts, sums))
    for (auto [c, sum] : llvm::enumerate(channels))
      other->gains[c] = sum.first > 0 ? sum.first / sum.second : 1;
  workers = std::vector<Worker>(workers.size());
  return success();
}

bool Comparer::hasOwnError(unsigned slot) const {
  const Stepper::Step &step =
      actual.getSteps()[*actual.getSlots()[slot].producer];
  return !step.isStateful && llvm::all_of(step.inputs, [&](unsigned input) {
    return counterparts[input] && isRealValued(actual.getSlots()[input].spec);
  });
}

/// Returns the real values of some elements of `array`, evenly spread.
static Array sampleReals(const Array &array, const TensorSpec &spec) {
  size_t count = array.getNumElements(), width = getByteWidth(array.getType());
  size_t stride = count / kComparedValues + 1;
  while (std::gcd(stride, count) > 1)
    ++stride;
  Array few(array.getType(), llvm::divideCeilSigned<int64_t>(count, stride));
  for (size_t from = 0, to = 0; from < count; from += stride, ++to)
    std::copy_n(array.data() + from * width, width, few.data() + to * width);
  return dequantize(few, spec);
}

void Comparer::measureLayer(Worker &worker, unsigned slot) const {
  const Stepper::Slot &tensor = actual.getSlots()[slot];
  if (!counterparts[slot] || !tensor.producer || !isRealValued(tensor.spec))
    return;
  const Stepper::Step &step = actual.getSteps()[*tensor.producer];
  // The quantization of an input is a layer; other conversions are part of one.
  if (isConversion(step.op) &&
      (step.inputs.empty() || actual.getSlots()[step.inputs[0]].producer))
    return;

  Array whole = getExpected(worker, slot), few = sampleReals(whole, {});
  ArrayRef<float> expected = few.getValues<float>();
  LayerSums &sums = worker.layers[slot];
  // What a later sigmoid or clamp would hide is no error.
  Interval bounds =
      relevant.lookup(reference.getSlots()[counterparts[slot]->slot].value);
  auto clamp = [&](ArrayRef<float> values) {
    std::vector<float> clamped = values.vec();
    if (!bounds.empty() && counterparts[slot]->gains.empty())
      for (float &value : clamped)
        value = std::clamp<float>(value, bounds.min, bounds.max);
    return clamped;
  };
  auto addError = [&](ErrorSums &error, const Frame &frame) {
    Array got = sampleReals(actual.getArray(frame, slot), tensor.spec);
    error.add(clamp(expected), clamp(got.getValues<float>()));
  };
  addError(sums.accumulated, worker.actual);
  worker.histograms[slot].add(expected);
  sums.range = findRange(whole.getValues<float>());
  if (QType type = getQType(tensor.value))
    sums.clipped =
        llvm::count_if(expected, [&, covered = getCoveredRange(type),
                                  half = type.getScale() / 2](float x) {
          return x < covered.min - half || x > covered.max + half;
        });

  if (!hasOwnError(slot))
    return;
  Sample operands;
  for (unsigned input : step.inputs)
    operands.push_back(llvm::cantFail(convertForTensor(
        getExpected(worker, input), actual.getSlots()[input].spec)));
  actual.run(step, worker.alone, llvm::map_to_vector(operands, [](Array &each) {
               return each.data();
             }));
  addError(sums.own, worker.alone);
}

void Comparer::measureOutputs(Worker &worker, int64_t label) const {
  worker.outputs.assign(outputOf.size(), {});
  worker.fieldErrors = fields.createErrors();
  for (auto [number, slot] : llvm::enumerate(reference.getOutputs())) {
    std::optional<unsigned> other = actual.getOutputs()[outputOf[number]];
    if (!slot || !other)
      continue;
    const TensorSpec &spec = reference.getSlots()[*slot].spec;
    Array x = toReals(reference.getArray(worker.reference, *slot), spec);
    Array y = toReals(actual.getArray(worker.actual, *other),
                      actual.getSlots()[*other].spec);
    worker.outputs[number].add(x.getValues<float>(), y.getValues<float>(),
                               spec.shape.empty() ? 1 : spec.shape.back(),
                               label);
    fields.add(worker.fieldErrors, number, x.getValues<float>(),
               y.getValues<float>());
  }
}

static std::string getComputeType(const Stepper &model,
                                  const Stepper::Step &step) {
  return getTypeName(model.getSlots()[step.outputs.front()].spec.type).str();
}

LayerComparison Comparer::describeLayer(unsigned slot,
                                        const LayerSums &sums) const {
  const Stepper::Slot &tensor = actual.getSlots()[slot];
  const Stepper::Step &step = actual.getSteps()[*tensor.producer];
  LayerComparison layer;
  layer.name = counterparts[slot]->name;
  layer.op = step.op->getName().stripDialect();
  layer.type = getTypeName(tensor.spec.type);
  layer.macs = actual.countMacs(step);
  layer.accumulated = sums.accumulated;
  if (sums.own.samples > 0)
    layer.own = sums.own;
  if (QType type = getQType(tensor.value))
    layer.covered = getCoveredRange(type);
  double count = std::max(sums.accumulated.count, 1.0);
  layer.clippedShare = sums.clipped / count;

  Histogram histogram;
  for (const Worker &worker : workers)
    if (!worker.histograms.empty())
      histogram.merge(worker.histograms[slot]);
  layer.range =
      sums.range.empty()
          ? Interval{0, 0}
          : sums.range.clampedTo({-kSentinelMagnitude, kSentinelMagnitude});
  layer.histogram = histogram.resample(layer.range, kHistogramParts);
  for (double &part : layer.histogram)
    part /= count;
  return layer;
}

FailureOr<Comparison> Comparer::measure(const CompareOptions &options) {
  std::vector<OutputSums> outputs(outputOf.size());
  std::vector<LayerSums> layers(counterparts.size());
  FieldErrors fieldErrors = fields.createErrors();
  std::vector<size_t> forLayers =
      thinOut(options.samples, options.layerSamples);
  auto work = [&](unsigned number, size_t position, const Sample &sample) {
    Worker &worker = workers[number];
    size_t index = options.samples[position];
    bool wantsLayers = llvm::binary_search(forLayers, index);
    worker.layers.assign(wantsLayers ? layers.size() : 0, {});
    run(worker, sample, [&](unsigned slot) {
      if (wantsLayers)
        measureLayer(worker, slot);
    });
    measureOutputs(worker, options.labels.empty() ? -1 : options.labels[index]);
  };
  auto commit = [&](unsigned number, size_t) {
    const Worker &worker = workers[number];
    for (auto [total, part] : llvm::zip_equal(outputs, worker.outputs))
      total.merge(part);
    fieldErrors.merge(worker.fieldErrors);
    for (auto [total, part] : llvm::zip(layers, worker.layers)) {
      total.accumulated.merge(part.accumulated);
      total.own.merge(part.own);
      total.range = total.range.hull(part.range);
      total.clipped += part.clipped;
    }
  };
  if (failed(
          bench.forEachSample("comparing", options.samples, work, commit,
                              reference.isStateful() || actual.isStateful())))
    return failure();

  Comparison comparison;
  comparison.samples = options.samples.size();
  for (auto [number, sums] : llvm::enumerate(outputs)) {
    OutputComparison &output = comparison.outputs.emplace_back();
    output.name = getResultName(reference.getFunction(), number);
    if (output.name.empty())
      output.name = "output" + std::to_string(number);
    output.error = sums.error;
    output.top1Agreement = sums.rows > 0 ? sums.top1 / sums.rows : 1;
    output.top5Agreement = sums.rows > 0 ? sums.top5 / sums.rows : 1;
    if (sums.labelled > 0) {
      output.referenceAccuracy = sums.referenceRight / sums.labelled;
      output.accuracy = sums.right / sums.labelled;
    }
  }
  for (size_t field = 1; field < fields.size(); ++field) {
    if (fields.getOutput(field) != fields.getOutput(field - 1) ||
        fieldErrors.signal[field] == 0)
      continue;
    auto &worst = comparison.outputs[fields.getOutput(field)].worstFieldSqnr;
    double sqnr =
        toDecibels(fieldErrors.signal[field], fieldErrors.noise[field]);
    worst = std::min(sqnr, worst.value_or(sqnr));
  }
  for (auto [slot, sums] : llvm::enumerate(layers))
    if (sums.accumulated.samples > 0)
      comparison.layers.push_back(describeLayer(slot, sums));
  for (const Stepper::Step &step : actual.getSteps())
    if (int64_t macs = actual.countMacs(step))
      comparison.macs[getComputeType(actual, step)] += macs;
  return comparison;
}

FailureOr<Comparison> qopt::compareFunctions(Workbench &bench,
                                             func::FuncOp reference,
                                             func::FuncOp actual,
                                             const CompareOptions &options) {
  FailureOr<Stepper> first = bench.load(reference);
  if (failed(first))
    return failure();
  FailureOr<Stepper> second = bench.load(actual);
  if (failed(second))
    return failure();
  Comparer comparer(bench, *first, *second);
  if (failed(comparer.pairBoundaries()))
    return failure();
  comparer.pairTensors();
  if (options.layerSamples > 0 && failed(comparer.fitGains(options.samples)))
    return failure();
  return comparer.measure(options);
}
