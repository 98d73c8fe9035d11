//===- Calibrate.cpp - Ranges from samples --------------------------------===//

#include "qopt/Calibration/Calibrate.h"

#include "qopt/Numerics/Floats.h"
#include "qopt/Quantizer/Transforms.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qopt;

/// About as many of a tensor's values are counted in each sample, unless the
/// method needs them all.
static constexpr size_t kCountedValues = 2048;

/// Returns the values that need a range, each with its key in the statistics.
static SmallVector<std::pair<Value, std::string>>
listTensors(func::FuncOp function) {
  SmallVector<std::pair<Value, std::string>> tensors;
  llvm::StringSet<> taken;
  auto add = [&](Value value) {
    if (!isActivation(value))
      return;
    std::string key = getTensorName(value).str();
    if (key.empty() || !llvm::json::isUTF8(key) || !taken.insert(key).second)
      key = "#" + std::to_string(tensors.size());
    tensors.emplace_back(value, key);
  };
  llvm::for_each(function.getArguments(), add);
  for (Operation &op : function.getOps())
    llvm::for_each(op.getResults(), add);
  return tensors;
}

static bool isSoftmax(Operation *op) {
  return getBoundedFunction(op) == BoundedFunction::Softmax;
}

/// Records one sample of a tensor with rows of `width`. Returns its `range`
/// less the values that stand for infinity.
static Interval observe(TensorStatistics &tensor, ArrayRef<float> values,
                        Interval range, size_t width, bool feedsSoftmax,
                        bool countsAll) {
  if (!range.empty() && range.magnitude() >= kSentinelMagnitude) {
    range = {};
    for (float value : values) {
      if (std::abs(value) < kSentinelMagnitude)
        range = range.including(value);
      else if (!std::isnan(value))
        (std::isinf(value) ? tensor.sawInfinity : tensor.sawLimit) = true;
    }
  }
  tensor.range = tensor.range.hull(range);

  // A stride that divides the row would only ever meet some channels.
  size_t stride = countsAll ? 1 : values.size() / kCountedValues + 1;
  while (std::gcd(stride, values.size()) > 1)
    ++stride;
  tensor.histogram.add(values, stride);
  for (size_t row = 0; feedsSoftmax && row < values.size(); row += width)
    // A row that is masked throughout has no peak.
    if (Interval logits = findRange(values.slice(row, width));
        logits.max > -kMaskMagnitude)
      tensor.lowestPeak = std::min(tensor.lowestPeak, logits.max);
  return range;
}

static FailureOr<Statistics> record(func::FuncOp function, Workbench &bench,
                                    bool countsAll, bool keepsSampleRanges) {
  FailureOr<Stepper> stepper = bench.load(function);
  if (failed(stepper))
    return failure();
  ArrayRef<Stepper::Slot> slots = stepper->getSlots();
  auto feedsSoftmax = llvm::map_to_vector(slots, [](const Stepper::Slot &slot) {
    return llvm::any_of(slot.value.getUsers(), isSoftmax);
  });

  struct Worker {
    std::vector<TensorStatistics> tensors;
    std::vector<Interval> lastSample;
  };
  std::vector<Worker> workers(bench.getNumWorkers());
  std::vector<TensorStatistics> totals(slots.size());
  auto see = [&](unsigned number, const Frame &frame, unsigned slot,
                 Interval range) {
    Worker &worker = workers[number];
    worker.tensors.resize(slots.size());
    worker.lastSample.resize(slots.size());
    ArrayRef<int64_t> shape = slots[slot].spec.shape;
    worker.lastSample[slot] = observe(
        worker.tensors[slot], stepper->getFloats(frame, slot), range,
        shape.empty() ? 1 : shape.back(), feedsSoftmax[slot], countsAll);
  };
  auto commit = [&](unsigned number, size_t) {
    if (keepsSampleRanges)
      for (auto [total, range] : llvm::zip(totals, workers[number].lastSample))
        total.sampleRanges.push_back(range);
  };
  if (failed(bench.survey(*stepper, see, commit)))
    return failure();

  Statistics statistics;
  for (const auto &[value, key] : listTensors(function)) {
    unsigned slot = *stepper->findSlot(value);
    for (Worker &worker : workers)
      if (!worker.tensors.empty())
        totals[slot].merge(std::exchange(worker.tensors[slot], {}));
    if (stepper->getSize(slot) == 0)
      totals[slot].range = {0, 0};
    statistics.tensors[key] = std::move(totals[slot]);
  }
  return statistics;
}

/// Records a copy of `function` whose weights are on their grids.
static FailureOr<Statistics> recordOnQuantizedWeights(func::FuncOp function,
                                                      Workbench &bench,
                                                      const Scheme &scheme,
                                                      bool countsAll,
                                                      bool keepsSampleRanges) {
  OwningOpRef<ModuleOp> copy = function->getParentOfType<ModuleOp>().clone();
  auto rounded = copy->lookupSymbol<func::FuncOp>(function.getName());
  for (Operation &op : rounded.getOps())
    if (isa<WeightedOpInterface>(op) && !op.hasAttr(kPrecisionAttr))
      setPrecision(&op, scheme.precision);
  if (failed(quantizeWeights(rounded, scheme)))
    return failure();
  return record(rounded, bench, countsAll, keepsSampleRanges);
}

static LogicalResult annotate(Value value, const TensorStatistics &tensor,
                              const RangeChoice &choice, const Scheme &scheme) {
  if (tensor.sawInfinity && scheme.rejectsInfinity)
    return emitError(value.getLoc())
           << describe(value)
           << " was infinite in calibration, which the scheme " << scheme.name
           << " cannot hold";
  if (tensor.range.empty() && !tensor.hasSentinel())
    return emitError(value.getLoc())
           << describe(value)
           << " held nothing but NaN in calibration, so it has no range";
  setRange(value,
           tensor.range.empty() ? Interval{0, 0} : choice.choose(tensor));
  if (tensor.hasSentinel())
    setSentinel(value, true);
  for (Operation *user : value.getUsers())
    if (isSoftmax(user) && std::isfinite(tensor.lowestPeak))
      user->setAttr(kLowestPeakAttr,
                    Builder(user).getF64FloatAttr(tensor.lowestPeak));
  return success();
}

FailureOr<Statistics> qopt::calibrate(func::FuncOp function, Workbench *bench,
                                      const Scheme &scheme,
                                      const CalibrationOptions &options) {
  Location nowhere = UnknownLoc::get(function.getContext());
  RangeChoice choice = options.choice;
  Encoding encoding = scheme.getActivationEncoding(scheme.precision);
  choice.bits = encoding.bits;
  choice.isSymmetric = encoding.isSymmetric;
  if (llvm::Error error = llvm::joinErrors(
          choice.verify(),
          parseRangeMethod(options.method.empty() ? scheme.calibration
                                                  : options.method)
              .moveInto(choice.method)))
    return emitFailure(nowhere, std::move(error));

  Statistics statistics;
  for (StringRef path : options.loadPaths) {
    llvm::Expected<Statistics> loaded = Statistics::load(path);
    if (!loaded)
      return emitFailure(nowhere, loaded.takeError());
    statistics.merge(*loaded);
  }
  if (bench) {
    bool countsAll = options.recordsEverything || choice.needsEveryValue() ||
                     !options.loadPaths.empty();
    bool keepsRanges = options.recordsEverything || choice.needsSampleRanges();
    FailureOr<Statistics> recorded =
        scheme.calibratesOnQuantizedWeights
            ? recordOnQuantizedWeights(function, *bench, scheme, countsAll,
                                       keepsRanges)
            : record(function, *bench, countsAll, keepsRanges);
    if (failed(recorded))
      return failure();
    if (options.loadPaths.empty())
      statistics = std::move(*recorded);
    else
      statistics.merge(*recorded);
  }

  auto tensors = listTensors(function);
  for (const auto &[value, key] : tensors)
    setSentinel(value, false);
  for (const auto &[value, key] : tensors) {
    auto found = statistics.tensors.find(key);
    if (found == statistics.tensors.end())
      return emitError(value.getLoc())
             << "the statistics have no entry for " << describe(value)
             << "; they are those of another model or scheme";
    if (failed(annotate(value, found->second, choice, scheme)))
      return failure();
  }
  tieFeedbackRanges(function);
  markMasks(function);
  return statistics;
}
