//===- Selection.cpp - Which samples to fit to and to judge on ------------===//

#include "qopt/Calibration/Selection.h"

#include "qopt/Support/Sort.h"

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;
using namespace mlir::qopt;

/// With fewer distinct samples than this, none can be spared to fit to.
static constexpr size_t kLeastToSplit = 4;
/// A quarter of the samples is held out, and up to half to reach this many.
static constexpr size_t kLeastHeldOut = 24;
/// Twins are this much closer, in squared distance, than two typical samples.
static constexpr double kTwinDistance = 0.01;
/// A recording is held out in runs, of which it has at least this many.
static constexpr size_t kLeastRuns = 12;
/// One pick in this many is an unusual one.
static constexpr size_t kUnusualPeriod = 8, kMostUnusual = 64;

//===----------------------------------------------------------------------===//
// Sketches
//===----------------------------------------------------------------------===//

static uint64_t combine(uint64_t a, uint64_t b) {
  uint64_t words[] = {a, b};
  return xxh3_64bits(
      ArrayRef(reinterpret_cast<const uint8_t *>(words), sizeof(words)));
}

/// NaN and infinity would make all distances meaningless.
static float tame(float value) { return std::abs(value) < 1e15f ? value : 0; }

/// Adds `values` to the sums in turn, with random signs. That keeps distances.
static void project(ArrayRef<float> values, MutableArrayRef<float> sums,
                    size_t &position) {
  for (size_t i = 0; i < values.size();) {
    size_t offset = position % sums.size();
    size_t count = std::min(sums.size() - offset, values.size() - i);
    auto signs = static_cast<uint32_t>(combine(position / sums.size(), 0));
    for (size_t j = offset; j < offset + count; ++j, ++i)
      sums[j] += tame(values[i]) * (static_cast<float>(signs >> j & 1) - 0.5f);
    position += count;
  }
}

void Sketch::addInput(const Array &array, ArrayRef<float> reals) {
  hash =
      combine(hash, xxh3_64bits(StringRef(array.data(), array.getNumBytes())));
  project(reals, MutableArrayRef<float>(features).take_front(kInputs),
          inputValues);
}

void Sketch::addOutput(ArrayRef<float> reals) {
  project(reals, MutableArrayRef<float>(features).slice(kInputs, kOutputs),
          outputValues);
}

void Sketch::addRange(size_t tensor, Interval range) {
  features[kInputs + kOutputs + 2 * tensor] = -tame(range.min);
  features[kInputs + kOutputs + 2 * tensor + 1] = tame(range.max);
}

void Sketch::append(const Sketch &next) {
  count += next.count;
  hash = combine(hash, next.hash);
  for (auto [own, other] : zip_equal(features, next.features))
    own = std::max(own, other);
}

void SamplePool::add(const Sketch &sketch) {
  if (random.size() < capacity || sketch.hash < random.rbegin()->first)
    random.try_emplace(sketch.hash, sketch);
  if (random.size() > capacity)
    random.erase(std::prev(random.end()));

  extremes.resize(2 * sketch.features.size(), sketch);
  for (auto [index, holder] : enumerate(extremes)) {
    auto rank = [index = index](const Sketch &each) {
      return std::pair((index % 2 ? 1 : -1) * each.features[index / 2],
                       each.hash);
    };
    if (rank(sketch) > rank(holder))
      holder = sketch;
  }
}

//===----------------------------------------------------------------------===//
// Splitting
//===----------------------------------------------------------------------===//

/// The features from one position up to another: those of the inputs, and those
/// that the model computes.
using Span = std::pair<size_t, size_t>;
static constexpr Span kGiven{0, Sketch::kInputs};
static constexpr Span kFindings{Sketch::kInputs, Sketch::Features().size()};

static float getDistance(const Sketch::Features &a, const Sketch::Features &b,
                         Span span = {kGiven.first, kFindings.second}) {
  float sum = 0;
  for (size_t i = span.first; i < span.second; ++i)
    sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

namespace {
/// Sketches whose features all have the same spread, in the order of hashes.
class Points {
public:
  explicit Points(std::vector<const Sketch *> sketches);

  size_t size() const { return sketches.size(); }
  const Sketch &operator[](size_t point) const { return *sketches[point]; }

  IntEqClasses findTwins() const;
  void joinRuns(IntEqClasses &groups) const;
  SamplePart createPart(ArrayRef<size_t> members,
                        const IntEqClasses &twins) const;

private:
  /// Returns a quantile of the distances between points that are `lag` apart.
  float getStep(ArrayRef<size_t> order, size_t lag, Span span,
                double share) const;
  bool hasMajority(const IntEqClasses &groups) const;

  std::vector<const Sketch *> sketches;
  std::vector<Sketch::Features> points;
};
} // namespace

Points::Points(std::vector<const Sketch *> all)
    : sketches(std::move(all)), points(size()) {
  for (size_t i : seq(Sketch::Features().size())) {
    double mean = 0, variance = 0;
    for (const Sketch *sketch : sketches)
      mean += sketch->features[i] / static_cast<double>(size());
    for (const Sketch *sketch : sketches)
      variance += std::pow(sketch->features[i] - mean, 2) / size();
    bool varies = variance > 1e-12 * mean * mean;
    for (auto [point, sketch] : zip_equal(points, sketches))
      point[i] =
          varies ? (sketch->features[i] - mean) / std::sqrt(variance) : 0;
  }
}

float Points::getStep(ArrayRef<size_t> order, size_t lag, Span span,
                      double share) const {
  std::vector<float> steps;
  for (auto [a, b] : zip(order, order.drop_front(lag)))
    steps.push_back(getDistance(points[a], points[b], span));
  sort(steps);
  return steps.empty() ? 0 : steps[share * steps.size()];
}

bool Points::hasMajority(const IntEqClasses &groups) const {
  std::vector<size_t> sizes(size());
  for (size_t point : seq(size()))
    ++sizes[groups.findLeader(point)];
  return 4 * *max_element(sizes) > 3 * size();
}

/// Joins the points whose inputs are nearly the same.
IntEqClasses Points::findTwins() const {
  double radius =
      kTwinDistance * getStep(to_vector(seq(size())), 1, kGiven, 0.75);
  // Inputs with few values lie close without being twins, and form one chain.
  for (int attempt = 0; attempt < 4; ++attempt, radius /= 16) {
    IntEqClasses twins(size());
    for (size_t a : seq(size()))
      for (size_t b : seq(a))
        if (getDistance(points[a], points[b], kGiven) < radius)
          twins.join(a, b);
    if (!hasMajority(twins))
      return twins;
  }
  return IntEqClasses(size());
}

/// Joins neighbours in the data, if they are alike as those of a recording are.
/// Overlapping windows differ in every input, but not in what the model finds.
void Points::joinRuns(IntEqClasses &groups) const {
  auto shuffled = to_vector(seq(size())), inOrder = shuffled;
  sortByKey(inOrder, [&](size_t point) { return sketches[point]->first; });
  double typical = getStep(shuffled, 1, kFindings, 0.5);
  size_t length = 1;
  while (2 * length * kLeastRuns <= size() &&
         getStep(inOrder, divideCeil(length, 2), kFindings, 0.5) <
             0.6 * typical)
    length *= 2;
  IntEqClasses joined = groups;
  for (size_t i = 1; i < size(); ++i)
    if (i % length != 0)
      joined.join(inOrder[i - 1], inOrder[i]);
  if (!hasMajority(joined))
    groups = joined;
}

SamplePart Points::createPart(ArrayRef<size_t> members,
                              const IntEqClasses &twins) const {
  SamplePart part;
  std::vector<float> distances;
  for (size_t point : members) {
    part.excerpts.push_back({sketches[point]->first, sketches[point]->count,
                             twins.findLeader(point)});
    distances.push_back(getDistance(points[point], {}));
  }
  while (part.unusual.size() < std::min(kMostUnusual, members.size())) {
    size_t farthest = max_element(distances) - distances.begin();
    part.unusual.push_back(farthest);
    for (auto [distance, point] : zip_equal(distances, members))
      distance = std::min(
          distance, getDistance(points[point], points[members[farthest]]));
    distances[farthest] = -1;
  }
  return part;
}

Selection SamplePool::split() const {
  std::map<uint64_t, const Sketch *> all;
  for (const Sketch &sketch :
       concat<const Sketch>(make_second_range(random), extremes))
    all.try_emplace(sketch.hash, &sketch);
  auto sketches = make_second_range(all);
  Points points({sketches.begin(), sketches.end()});

  Selection selection;
  IntEqClasses twins = points.findTwins(), groups = twins;
  for (size_t point : seq(points.size())) {
    if (groups.findLeader(point) == point)
      selection.distinct += points[point].count;
    if (!points[point].state.empty())
      selection.states[points[point].first] = points[point].state;
  }
  points.joinRuns(groups);
  groups.compress();

  // A group is numbered by its least hash, so large ones come early.
  std::vector<size_t> sizes(groups.getNumClasses());
  for (size_t point : seq(points.size()))
    ++sizes[groups[point]];
  size_t wanted =
      std::max(points.size() / 4,
               std::min<size_t>(divideCeil(kLeastHeldOut, points[0].count),
                                points.size() / 2));
  std::vector<bool> isHeldOut(sizes.size(), sizes.size() < kLeastToSplit);
  for (size_t group = sizes.size(), held = 0; group-- > 0;) {
    if (held == 0 || held + sizes[group] / 2 < wanted) {
      isHeldOut[group] = true;
      held += sizes[group];
    }
  }
  std::vector<size_t> fit, heldOut;
  for (size_t point : seq(points.size()))
    (isHeldOut[groups[point]] ? heldOut : fit).push_back(point);
  selection.fit = points.createPart(fit, twins);
  selection.heldOut = points.createPart(heldOut, twins);
  return selection;
}

//===----------------------------------------------------------------------===//
// Picking
//===----------------------------------------------------------------------===//

size_t SamplePart::size() const {
  return sum_of(map_range(excerpts, std::mem_fn(&Excerpt::count)), size_t{0});
}

std::vector<PickedSample> SamplePart::pick(size_t count) const {
  if (excerpts.empty())
    return {};
  // The samples of one excerpt say little about the others.
  size_t wanted = std::max<size_t>(divideCeil(count * excerpts.size(), size()),
                                   std::min<size_t>(count, 4));
  wanted = std::min(wanted, excerpts.size());
  SetVector<size_t> chosen(
      from_range, ArrayRef(unusual).take_front(wanted / kUnusualPeriod));
  size_t rare = chosen.size();
  for (size_t next = 0; chosen.size() < wanted; ++next)
    chosen.insert(next);

  std::vector<PickedSample> samples;
  double typical = static_cast<double>(excerpts.size() - rare) /
                   static_cast<double>(wanted - rare);
  for (auto [rank, position] : enumerate(chosen))
    for (size_t offset : seq(excerpts[position].count))
      samples.push_back({excerpts[position].first + offset,
                         rank < rare ? 1 : typical, excerpts[position].kind});
  return samples;
}
