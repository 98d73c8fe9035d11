//===- QParamTest.cpp - Tests of scales, codes and multipliers ------------===//

#include "qopt/Numerics/QParam.h"
#include "qopt/Numerics/FixedPoint.h"

#include "gtest/gtest.h"

#include <cfloat>

using namespace mlir::qopt;

static constexpr Encoding kLiteInt8{8, true, false, Formula::TFLite};
static constexpr Encoding kLiteWeights{8, true, true, Formula::TFLite};
static constexpr Encoding kLiteInt16{16, true, true, Formula::TFLite};
static constexpr Encoding kOneUInt8{8, false, false, Formula::ONE};
static constexpr Encoding kOneInt16{16, true, true, Formula::ONE};
static constexpr Encoding kArmInt8{8, true, false, Formula::ArmNN};

TEST(QParam, ZeroPointTiesFollowEachTool) {
  EXPECT_EQ(kLiteInt8.choose({-1, 1}).zeroPoint, -1);
  EXPECT_EQ(kOneUInt8.choose({-1, 1}).zeroPoint, 128);
  EXPECT_EQ(kArmInt8.choose({-1, 1}).zeroPoint, 0);
}

TEST(QParam, RangesWidenToZero) {
  EXPECT_EQ(kLiteInt8.choose({100, 255}), (QParam{1, -128}));
  EXPECT_EQ(kOneUInt8.choose({-510, -7}), (QParam{2, 255}));
  EXPECT_EQ(kArmInt8.choose({255, 255}), (QParam{1, -128}));
}

TEST(QParam, NoScaleIsZeroOrInfinite) {
  EXPECT_NEAR(kLiteInt8.choose({0, 0}).scale, 7.843e-9, 1e-12);
  EXPECT_NEAR(kLiteWeights.choose({0, 0}).scale, 3.937e-9, 1e-12);
  EXPECT_TRUE(std::isnormal(kLiteInt16.choose({0, 0}).scale));
  EXPECT_EQ(kOneUInt8.choose({0, 0}), (QParam{1e-5f, 0}));
  EXPECT_EQ(kOneInt16.choose({0, 0}).scale, 1e-8f);
  EXPECT_EQ(kArmInt8.choose({0, 0}), (QParam{1.0f / 255, -128}));
  EXPECT_TRUE(std::isnormal(kLiteInt8.choose({-FLT_MAX, FLT_MAX}).scale));
}

TEST(QParam, IntegerScaleNeverClips) {
  for (Interval range : {Interval{0, 380}, {-300, 11}, {-3, 4}}) {
    QParam qparam = kOneUInt8.chooseIntegerScale(range);
    Interval covered = kOneUInt8.getCoveredRange(qparam);
    EXPECT_EQ(qparam.scale, std::trunc(qparam.scale));
    EXPECT_EQ(covered.hull(range), covered);
  }
}

TEST(QParam, TiesOfCodes) {
  EXPECT_EQ(kLiteInt8.encode(-2.5f, {1, 10}), 7);
  // ONE counts from the lower bound, so its ties go upward.
  EXPECT_EQ(kOneUInt8.encode(-2.5f, {1, 10}), 8);
  EXPECT_EQ(kLiteWeights.encode(-INFINITY, {1, 0}), -127);
  EXPECT_EQ((QParam{1e-30f, 3}).quantize(6, -128, 127), 127);
  EXPECT_EQ((QParam{1, 3}).quantize(NAN, -128, 127), 3);
}

TEST(QParam, BiasesRoundAndFit) {
  EXPECT_EQ(encodeBias(1.9f, 1, 1, 32), 2);
  EXPECT_EQ(encodeBias(-1e30f, 1, 1, 32), -INT32_MAX);
  EXPECT_EQ(fitWeightScaleToBias(1e-3f, 0.01f, 5, 32), 1e-3f);
  float scale = fitWeightScaleToBias(1e-9f, 0.01f, 5, 32);
  EXPECT_NEAR(encodeBias(5, 0.01f, scale, 32), 1 << 30, 256);
  EXPECT_EQ(fitWeightScaleToBias(1e-9f, 0.01f, 5, 64), 1e-9f);
}

TEST(FixedPoint, Decomposition) {
  using M = QuantizedMultiplier;
  EXPECT_EQ(M::fromReal(0.25), (M{1 << 30, -1}));
  EXPECT_EQ(M::fromReal(3), (M{3 << 29, 2}));
  EXPECT_EQ(M::fromReal(1 - 0x1p-40), (M{1 << 30, 1}));
  EXPECT_EQ(M::fromReal(0x1p-32), (M{1 << 30, -31}));
  EXPECT_EQ(M::fromReal(0x1p-33), M());
  EXPECT_EQ(M::fromReal(0), M());
}

TEST(FixedPoint, RoundingsDiffer) {
  struct Case {
    int32_t x;
    double real;
    int twice, once, wide, floating;
  };
  for (Case each : {Case{5, 0.25, 2, 1, 1, 1},
                    {-6, 0.25, -2, -1, -1, -2},
                    {-1, 0.5, 0, 0, 0, -1}}) {
    auto multiplier = QuantizedMultiplier::fromReal(each.real);
    EXPECT_EQ(rescaleDoubleRounding(each.x, multiplier), each.twice);
    EXPECT_EQ(rescaleSingleRounding(each.x, multiplier), each.once);
    EXPECT_EQ(rescaleWide(each.x, multiplier), each.wide);
    EXPECT_EQ(rescaleFloating(each.x, each.real), each.floating);
  }
  EXPECT_EQ(roundingDoublingHighMul(INT32_MIN, INT32_MIN), INT32_MAX);
}
