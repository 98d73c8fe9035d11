//===- Statistics.cpp - What calibration records --------------------------===//

#include "qopt/Calibration/Statistics.h"

#include "qopt/Quantizer/Annotations.h"
#include "qopt/Support/Input.h"

#include "llvm/ADT/StringExtras.h"

#include <cfloat>

using namespace llvm;
using namespace mlir::qopt;

/// How far a mask's number must lie from other values.
static constexpr double kMaskGap = 32;

static constexpr StringLiteral kFormat = "qopt-statistics-1";

void TensorStatistics::merge(const TensorStatistics &later) {
  range = range.hull(later.range);
  sawInfinity |= later.sawInfinity;
  sawLimit |= later.sawLimit;
  lowestPeak = std::min(lowestPeak, later.lowestPeak);
  histogram.merge(later.histogram);
  append_range(sampleRanges, later.sampleRanges);
}

bool TensorStatistics::hasSentinel() const {
  if (sawInfinity || sawLimit)
    return true;
  if (range.empty() || range.magnitude() < kMaskMagnitude)
    return false;
  double huge = range.magnitude() / 2;
  return none_of(histogram.getBins(range), [&](const Histogram::Bin &bin) {
    double magnitude = bin.span.magnitude();
    return magnitude < huge && magnitude * kMaskGap > huge;
  });
}

void Statistics::merge(const Statistics &later) {
  for (const auto &[name, tensor] : later.tensors)
    tensors[name].merge(tensor);
}

//===----------------------------------------------------------------------===//
// The file
//===----------------------------------------------------------------------===//

static json::Array toJson(ArrayRef<Interval> ranges) {
  json::Array bounds;
  for (Interval range : ranges) {
    if (range.empty())
      continue;
    bounds.push_back(range.min);
    bounds.push_back(range.max);
  }
  return bounds;
}

void Statistics::print(raw_ostream &os) const {
  json::OStream out(os);
  out.object([&] {
    out.attribute("format", kFormat);
    out.attributeObject("tensors", [&] {
      for (const auto &[name, tensor] : tensors) {
        json::Array bins;
        for (const Histogram::Bin &bin : tensor.histogram.getBins()) {
          bins.push_back(bin.number);
          bins.push_back(bin.count);
        }
        json::Object entry{{"range", toJson(tensor.range)},
                           {"infinity", tensor.sawInfinity},
                           {"limit", tensor.sawLimit},
                           {"bins", std::move(bins)},
                           {"samples", toJson(tensor.sampleRanges)}};
        if (std::isfinite(tensor.lowestPeak))
          entry["lowest_peak"] = tensor.lowestPeak;
        out.attribute(name, std::move(entry));
      }
    });
  });
  os << "\n";
}

/// Reads pairs of bounds. Returns false if they are not ranges of floats.
static bool appendRanges(ArrayRef<double> bounds, std::vector<Interval> &to) {
  for (; bounds.size() >= 2; bounds = bounds.drop_front(2)) {
    Interval &range = to.emplace_back(Interval{bounds[0], bounds[1]});
    if (range.empty() || range.magnitude() > FLT_MAX)
      return false;
  }
  return bounds.empty();
}

static bool parseTensor(const json::Value &value, TensorStatistics &tensor) {
  json::Path::Root root;
  json::ObjectMapper mapper(value, root);
  std::vector<double> bounds, samples;
  std::vector<uint64_t> bins;
  std::vector<Interval> ranges;
  if (!mapper || !mapper.map("range", bounds) ||
      !mapper.map("infinity", tensor.sawInfinity) ||
      !mapper.map("limit", tensor.sawLimit) || !mapper.map("bins", bins) ||
      !mapper.map("samples", samples) ||
      !mapper.mapOptional("lowest_peak", tensor.lowestPeak) ||
      !appendRanges(bounds, ranges) ||
      !appendRanges(samples, tensor.sampleRanges) || bins.size() % 2 != 0)
    return false;
  for (Interval range : ranges)
    tensor.range = tensor.range.hull(range);
  for (size_t i = 0; i < bins.size(); i += 2) {
    if (bins[i] >= Histogram::kNumBins)
      return false;
    tensor.histogram.add(bins[i], bins[i + 1]);
  }
  return true;
}

Expected<Statistics> Statistics::parse(StringRef text) {
  Expected<json::Value> root = parseJson(text);
  if (!root)
    return root.takeError();
  const json::Object *object = root->getAsObject();
  if (!object || object->getString("format") != StringRef(kFormat) ||
      !object->getObject("tensors"))
    return createStringError("not a file of calibration statistics");
  Statistics statistics;
  for (const auto &[name, value] : *object->getObject("tensors"))
    if (!parseTensor(value, statistics.tensors[name.str()]))
      return createStringError("the entry for '" + name.str() + "' is damaged");
  return statistics;
}

Expected<Statistics> Statistics::load(StringRef path) {
  auto file = readFile(path);
  if (!file)
    return file.takeError();
  Expected<Statistics> statistics = parse((*file)->getBuffer());
  if (!statistics)
    return createFileError(path, statistics.takeError());
  return statistics;
}

//===----------------------------------------------------------------------===//
// Ranges
//===----------------------------------------------------------------------===//

Expected<RangeMethod> mlir::qopt::parseRangeMethod(StringRef name) {
  static constexpr StringLiteral kNames[] = {
      "minmax",         "percentile", "sample-percentile",
      "moving-average", "mse",        "entropy"};
  const StringLiteral *found = find(kNames, name);
  if (found == std::end(kNames))
    return createStringError("unknown calibration '" + name +
                             "'; expected one of " +
                             join(ArrayRef(kNames), ", "));
  return static_cast<RangeMethod>(found - kNames);
}

Error RangeChoice::verify() const {
  double low = minPercentile.value_or(0), high = maxPercentile.value_or(100);
  if (!(0 <= low && low < high && high <= 100))
    return createStringError("percentiles must be in order, from 0 to 100");
  if (averageBatch < 1 || !(averageWeight > 0 && averageWeight <= 1))
    return createStringError(
        "a moving average needs a batch of at least 1, and "
        "a weight above 0 and at most 1");
  return Error::success();
}

bool RangeChoice::needsEveryValue() const {
  return is_contained(
      {RangeMethod::Percentile, RangeMethod::MSE, RangeMethod::Entropy},
      method);
}

bool RangeChoice::needsSampleRanges() const {
  return method == RangeMethod::SamplePercentile ||
         method == RangeMethod::MovingAverage;
}

static double getPercentile(ArrayRef<Interval> ranges, double Interval::*end,
                            double percent) {
  auto sorted =
      map_to_vector(ranges, [&](Interval range) { return range.*end; });
  sort(sorted);
  double position = static_cast<double>(sorted.size() - 1) * percent / 100;
  auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below],
                   sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

static Interval getMovingAverage(ArrayRef<Interval> ranges, size_t batchSize,
                                 double weight) {
  Interval average;
  for (size_t first = 0; first < ranges.size(); first += batchSize) {
    Interval batch;
    for (Interval range : ranges.drop_front(first).take_front(batchSize))
      batch = batch.hull(range);
    average = first == 0 ? batch
                         : Interval{std::lerp(average.min, batch.min, weight),
                                    std::lerp(average.max, batch.max, weight)};
  }
  return average;
}

Interval RangeChoice::choose(const TensorStatistics &tensor) const {
  const Histogram &histogram = tensor.histogram;
  auto samples = filter_to_vector(
      tensor.sampleRanges, [](Interval range) { return !range.empty(); });
  if (needsSampleRanges() && samples.empty())
    return tensor.range;
  double steps = std::ldexp(1, bits) - 1;
  auto inOrder = [](double a, double b) {
    return Interval{std::min(a, b), std::max(a, b)};
  };
  switch (method) {
  case RangeMethod::MinMax:
    return tensor.range;
  case RangeMethod::Percentile:
    return inOrder(
        histogram.getPercentile(tensor.range, minPercentile.value_or(0.01)),
        histogram.getPercentile(tensor.range, maxPercentile.value_or(99.99)));
  case RangeMethod::SamplePercentile:
    return inOrder(
        getPercentile(samples, &Interval::min, minPercentile.value_or(1)),
        getPercentile(samples, &Interval::max, maxPercentile.value_or(99)));
  case RangeMethod::MovingAverage:
    return getMovingAverage(samples, averageBatch, averageWeight);
  case RangeMethod::MSE:
    return histogram.minimizeSquaredError(tensor.range, steps, isSymmetric);
  case RangeMethod::Entropy:
    return histogram.minimizeDivergence(tensor.range, steps);
  }
  llvm_unreachable("unknown method");
}
