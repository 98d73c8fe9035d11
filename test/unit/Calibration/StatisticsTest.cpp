//===- StatisticsTest.cpp - Tests of the choice of ranges -----------------===//

#include "qopt/Calibration/Statistics.h"
#include "qopt/Numerics/Floats.h"

#include "llvm/Support/raw_ostream.h"
#include "gtest/gtest.h"

#include <random>

using namespace mlir::qopt;

static TensorStatistics observe(const std::vector<float> &values) {
  TensorStatistics tensor;
  tensor.range = findRange(values);
  tensor.histogram.add(values);
  tensor.sampleRanges = {tensor.range};
  return tensor;
}

static Interval choose(RangeMethod method, const TensorStatistics &tensor) {
  RangeChoice choice;
  choice.method = method;
  return choice.choose(tensor);
}

static std::vector<float> drawNormal(size_t count) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float &value : values)
    value = std::normal_distribution<float>()(random);
  return values;
}

TEST(Statistics, RangesSkipNaNInEveryLane) {
  for (size_t position = 0; position < 19; ++position) {
    std::vector<float> values(19, NAN);
    values[position] = -3;
    EXPECT_EQ(findRange(values), (Interval{-3, -3}));
  }
}

TEST(Statistics, PercentileKeepsBothSides) {
  std::vector<float> values;
  for (int i = 0; i <= 60000; ++i)
    values.push_back(-4 + static_cast<float>(i) / 10000);
  RangeChoice choice{RangeMethod::Percentile, 10, 90};
  Interval range = choice.choose(observe(values));
  EXPECT_NEAR(range.min, -3.4, 0.001);
  EXPECT_NEAR(range.max, 1.4, 0.001);
}

// Eight bits serve a normal distribution best out to 3.9 deviations.
TEST(Statistics, SquaredErrorFindsTheKnownOptimum) {
  Interval range = choose(RangeMethod::MSE, observe(drawNormal(2000000)));
  EXPECT_NEAR(range.min, -3.9, 0.2);
  EXPECT_NEAR(range.max, 3.9, 0.2);
}

TEST(Statistics, EntropyDropsAnOutlier) {
  std::vector<float> values = drawNormal(200000);
  values[0] = 100;
  Interval range = choose(RangeMethod::Entropy, observe(values));
  EXPECT_LT(range.min, -2.5);
  EXPECT_GT(range.max, 2.5);
  EXPECT_LT(range.max, 25);
}

TEST(Statistics, SampleMethods) {
  TensorStatistics tensor;
  for (int i = 0; i < 512; ++i)
    tensor.merge(observe({static_cast<float>(-i), static_cast<float>(i)}));
  EXPECT_NEAR(choose(RangeMethod::SamplePercentile, tensor).max, 505.89, 1e-9);
  // A batch of 256 must not wrap to none.
  RangeChoice average{RangeMethod::MovingAverage, {}, {}, 256, 0.25};
  EXPECT_EQ(average.choose(tensor), (Interval{-319, 319}));
  average.averageBatch = 0;
  EXPECT_TRUE(llvm::errorToBool(average.verify()));
}

TEST(Statistics, MasksAreSentinelsAndWideDataIsNot) {
  EXPECT_TRUE(observe({1, -2, -1e4}).hasSentinel());
  EXPECT_TRUE(observe({0, -1e9}).hasSentinel());
  EXPECT_FALSE(observe({1, 300, 4000, 32767}).hasSentinel());
}

TEST(Statistics, SavedPartsMergeToTheWhole) {
  auto print = [](const Statistics &statistics) {
    std::string text;
    llvm::raw_string_ostream os(text);
    statistics.print(os);
    return text;
  };
  Statistics first{{{"x", observe({0, 0.1f, -7})}}};
  Statistics second{{{"x", observe({1e-20f, 33})}}};
  Statistics loaded = llvm::cantFail(Statistics::parse(print(first)));
  loaded.merge(llvm::cantFail(Statistics::parse(print(second))));
  first.merge(second);
  EXPECT_EQ(print(loaded), print(first));
  EXPECT_EQ(loaded.tensors["x"].range, (Interval{-7, 33}));
  EXPECT_TRUE(llvm::errorToBool(
      Statistics::parse(std::string(100000, '[')).takeError()));
}
