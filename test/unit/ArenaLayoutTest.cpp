//===- ArenaLayoutTest.cpp - Tests of the arena's packing -----------------===//

#include "qopt/Codegen/ArenaLayout.h"

#include "gtest/gtest.h"

#include <random>

using namespace mlir::qopt;

TEST(ArenaLayout, LiveBuffersNeverOverlap) {
  std::mt19937 random;
  std::vector<LiveBuffer> buffers;
  for (int i = 0; i < 600; ++i) {
    unsigned first = random() % 500, length = random() % (i % 10 ? 5 : 200);
    buffers.push_back({int64_t(random() % 5000), first, first + length});
  }
  ArenaLayout layout = layOutArena(buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    int64_t end = layout.offsets[i] + buffers[i].bytes;
    ASSERT_EQ(layout.offsets[i] % 64, 0);
    ASSERT_LE(end, layout.bytes);
    for (size_t j = 0; j < i; ++j)
      ASSERT_TRUE(buffers[i].last < buffers[j].first ||
                  buffers[j].last < buffers[i].first ||
                  end <= layout.offsets[j] ||
                  layout.offsets[j] + buffers[j].bytes <= layout.offsets[i]);
  }
}

// Placing the largest first would need 15 units here.
TEST(ArenaLayout, AChainNeedsOnlyItsLargestPair) {
  std::vector<LiveBuffer> chain;
  for (int64_t units : {6, 4, 5, 6})
    chain.push_back(
        {64 * units, unsigned(chain.size()), unsigned(chain.size() + 1)});
  EXPECT_EQ(layOutArena(chain).bytes, 64 * 11);
}
