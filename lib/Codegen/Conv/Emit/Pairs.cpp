//===- Pairs.cpp - Weights that would saturate a pair ---------------------===//

#include "Emit/Pairs.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/bit.h"

using namespace mlir;
using namespace mlir::qopt;

/// Two unsigned bytes times their weights fit 16 bits while the weights add up
/// to no more than this, either way.
static constexpr int32_t kPairBudget = 128;

static bool saturates(int32_t first, int32_t second) {
  return std::abs(first + second) > kPairBudget;
}

bool conv::hasExcess(ArrayRef<int32_t> vector) {
  for (size_t second = 1; second < vector.size(); second += 2)
    if (saturates(vector[second - 1], vector[second]))
      return true;
  return false;
}

SmallVector<int32_t, 0> conv::splitExcess(MutableArrayRef<int32_t> vector) {
  SmallVector<int32_t, 0> excess(vector.size());
  for (size_t second = 1; second < vector.size(); second += 2)
    if (saturates(vector[second - 1], vector[second]))
      std::swap(excess[second], vector[second]);
  return excess;
}

namespace {
/// Searches the 105 ways to pair eight channels.
struct Matching {
  static constexpr int kChannels = 8;
  using Order = std::array<int, kChannels>;

  /// Pairs the channels from `paired` on in each way that could beat `best`.
  /// `cost` counts the vectors with an excess so far.
  void search(Order order, int paired = 0, int cost = 0);

  /// For each two channels, a bit for each vector in which they saturate.
  unsigned conflicts[kChannels][kChannels] = {};
  Order best = {};
  int bestCost = INT_MAX;
};
} // namespace

void Matching::search(Order order, int paired, int cost) {
  if (cost >= bestCost)
    return;
  if (paired == kChannels) {
    best = order;
    bestCost = cost;
    return;
  }
  for (int partner : llvm::seq(paired + 1, kChannels)) {
    std::swap(order[paired + 1], order[partner]);
    unsigned vectors = conflicts[order[paired]][order[paired + 1]];
    // The two pairs of a step share its vectors of excess.
    if (paired % 4)
      vectors &= ~conflicts[order[paired - 2]][order[paired - 1]];
    search(order, paired + 2, cost + llvm::popcount(vectors));
  }
}

std::pair<int32_t, int32_t> conv::shuffleSteps(MutableArrayRef<int32_t> first,
                                               MutableArrayRef<int32_t> second,
                                               int64_t lanes) {
  auto getWeight = [&](int64_t lane, int channel) -> int32_t & {
    return (channel < 4 ? first : second)[4 * lane + channel % 4];
  };
  auto allLanes = llvm::seq<int64_t>(std::ssize(first) / 4);
  Matching matching;
  for (int64_t lane : allLanes)
    for (int a : llvm::seq(Matching::kChannels))
      for (int b : llvm::seq(a))
        if (saturates(getWeight(lane, a), getWeight(lane, b)))
          matching.conflicts[b][a] = matching.conflicts[a][b] |=
              1u << lane / lanes;
  matching.search({0, 1, 2, 3, 4, 5, 6, 7});

  for (int64_t lane : allLanes) {
    auto shuffled = llvm::map_to_vector<Matching::kChannels>(
        matching.best, [&](int channel) { return getWeight(lane, channel); });
    for (auto [position, weight] : llvm::enumerate(shuffled))
      getWeight(lane, position) = weight;
  }
  int32_t orders[2] = {};
  for (auto [position, channel] : llvm::enumerate(matching.best))
    orders[position / 4] |= channel << position % 4 * 8;
  return {orders[0], orders[1]};
}
