//===- TapPacking.cpp - Taps in groups that fit 16 bits -------------------===//

#include "Emit/TapPacking.h"

#include "qopt/Support/Sort.h"

#include "Target/ConvTarget.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::conv;

std::vector<Tap> conv::listTaps(const Layer &layer,
                                ArrayRef<int64_t> channels) {
  std::vector<Tap> taps;
  for (int32_t index = 0; index < layer.getTapCount(); ++index)
    for (int64_t part = 0;; ++part) {
      Tap tap = {index};
      for (auto [weight, channel] : llvm::zip(tap.weights, channels))
        weight = getWeightPart(layer.getWeight(channel, index), part);
      if (tap.weights == Tap().weights)
        break;
      taps.push_back(tap);
    }
  return taps;
}

namespace {
struct Group {
  SmallVector<Tap, 8> taps;
  std::array<int, kMostChains> loads = {};

  /// Returns the load of the heaviest channel, were `tap` added.
  int getLoadWith(const Tap &tap) const {
    int heaviest = 0;
    for (auto [load, weight] : llvm::zip_equal(loads, tap.weights))
      heaviest = std::max(heaviest, load + std::abs(weight));
    return heaviest;
  }

  /// Returns whether there is room for `in` and `extra` once `out` is gone.
  bool fitsTrade(const Tap &out, const Tap &in, const Tap &extra) const {
    for (int chain = 0; chain < kMostChains; ++chain)
      if (loads[chain] - std::abs(out.weights[chain]) +
              std::abs(in.weights[chain]) + std::abs(extra.weights[chain]) >
          kPartialSumBudget)
        return false;
    return true;
  }

  void replace(size_t index, const Tap &tap) {
    for (int chain = 0; chain < kMostChains; ++chain)
      loads[chain] +=
          std::abs(tap.weights[chain]) - std::abs(taps[index].weights[chain]);
    taps[index] = tap;
  }

  void add(const Tap &tap) {
    taps.push_back(tap);
    for (auto [load, weight] : llvm::zip_equal(loads, tap.weights))
      load += std::abs(weight);
  }
};
} // namespace

/// Makes room for `tap` in a group that is not full, by trading one of that
/// group's taps for a lighter one of another group.
static bool swapIn(MutableArrayRef<Group> groups, const Tap &tap,
                   int64_t size) {
  int attempts = 4;
  for (Group &open : llvm::reverse(groups)) {
    if (std::ssize(open.taps) >= size)
      continue;
    if (open.getLoadWith(tap) <= kPartialSumBudget) {
      open.add(tap);
      return true;
    }
    if (!attempts--)
      break;
    for (Group &other : groups.take_front(32))
      for (size_t mine = 0; mine < open.taps.size() && &other != &open; ++mine)
        for (size_t theirs = 0; theirs < other.taps.size(); ++theirs)
          if (open.fitsTrade(open.taps[mine], other.taps[theirs], tap) &&
              other.fitsTrade(other.taps[theirs], open.taps[mine], {})) {
            Tap given = open.taps[mine];
            open.replace(mine, other.taps[theirs]);
            other.replace(theirs, given);
            open.add(tap);
            return true;
          }
  }
  return false;
}

/// Deals `taps`, which are sorted from the heaviest, to `count` groups: each
/// goes to the best of the lightest groups that this round has not served.
/// Those that fit nowhere open further groups.
static std::vector<Group> deal(ArrayRef<Tap> taps, int64_t size,
                               int64_t count) {
  // Looking at a bounded number of groups keeps the time linear.
  constexpr int64_t kChoices = 24;
  std::vector<Group> groups(count);
  SmallVector<Group *> order(llvm::make_pointer_range(groups));
  SmallVector<Tap> rejected;
  for (auto [position, tap] : llvm::enumerate(taps)) {
    int64_t served = position % count;
    if (!served)
      sortByKey(order,
                [](const Group *group) { return group->getLoadWith({}); });
    auto choices =
        MutableArrayRef(order).drop_front(served).take_front(kChoices);
    Group **best = llvm::min_element(choices, [&](Group *lhs, Group *rhs) {
      return lhs->getLoadWith(tap) < rhs->getLoadWith(tap);
    });
    std::rotate(choices.begin(), best, best + 1);
    if (choices[0]->getLoadWith(tap) <= kPartialSumBudget)
      choices[0]->add(tap);
    else
      rejected.push_back(tap);
  }

  for (const Tap &tap : rejected)
    if (!swapIn(groups, tap, size))
      groups.emplace_back().add(tap);
  return groups;
}

TapList conv::packTaps(ArrayRef<Tap> taps, int64_t size) {
  std::vector<Tap> sorted(taps);
  sortByKey(sorted, [](const Tap &tap) { return -Group().getLoadWith(tap); });
  Group whole;
  for (const Tap &tap : taps)
    whole.add(tap);
  int64_t count = std::max<int64_t>(
      {1, llvm::divideCeilSigned(std::ssize(taps), size),
       llvm::divideCeilSigned(whole.getLoadWith({}), kPartialSumBudget)});

  // Starting with more groups can end with fewer.
  std::vector<Group> best = deal(sorted, size, count);
  for (int attempt = 0; attempt < 3; ++attempt) {
    count += 1 + count / 64;
    if (count >= std::ssize(best))
      break;
    if (std::vector<Group> next = deal(sorted, size, count);
        next.size() < best.size())
      best = std::move(next);
  }

  sortByKey(best, [](const Group &group) { return -std::ssize(group.taps); });
  TapList list = {size, {}, {}};
  for (Group &group : best) {
    bool isShort = std::ssize(group.taps) < size;
    ++list.counts[isShort];
    group.taps.resize(size - isShort);
    llvm::append_range(list.rows, group.taps);
  }
  return list;
}

TapList conv::estimateGroups(int64_t count, int64_t magnitude,
                             int64_t groupSize) {
  constexpr int64_t kTypicalLoad = kPartialSumBudget * 96 / 100;
  int64_t groups =
      std::max<int64_t>({1, llvm::divideCeilSigned(count, groupSize),
                         llvm::divideCeilSigned(magnitude, kTypicalLoad)});
  int64_t full = std::max<int64_t>(count - groups * (groupSize - 1), 0);
  return {groupSize, {full, groups - full}, {}};
}
