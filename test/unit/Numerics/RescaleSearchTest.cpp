//===- RescaleSearchTest.cpp - Tests of the cheap rescales ----------------===//
//
// The search reasons about steps and intervals. These tests do not: they run
// each sequence as the machine would, on every accumulator in its range.
//
//===----------------------------------------------------------------------===//

#include "qopt/Numerics/RescaleSearch.h"

#include "llvm/ADT/bit.h"
#include "gtest/gtest.h"

#include <random>

using namespace mlir::qopt;
using llvm::bit_cast;

static int32_t saturate16(int64_t value) {
  return std::clamp<int64_t>(value, INT16_MIN, INT16_MAX);
}

static int32_t runFloatBits(RescaleConstants constants, int32_t value) {
  return bit_cast<int32_t>(
      std::fma(bit_cast<float>(uint32_t(value) + uint32_t(constants.offset)),
               bit_cast<float>(constants.multiplier),
               bit_cast<float>(constants.second)));
}

static int32_t run(const RescalePlan &plan, int32_t zeroPoint, int32_t value) {
  RescaleConstants constants = plan.channels[0];
  auto biased =
      int32_t(uint32_t(value) * uint32_t(plan.prescale) + constants.offset);
  int64_t product = int64_t{biased} * constants.multiplier;
  switch (plan.form) {
  case RescaleForm::WrappedHigh:
    return int16_t(product >> 31) >> plan.shift;
  case RescaleForm::FloatBits:
    return int16_t(runFloatBits(constants, value));
  case RescaleForm::MirroredFloatBits: {
    int32_t magnitude =
        runFloatBits(constants, std::abs(value)) - kFloatBitsBase;
    return zeroPoint + saturate16(value < 0 ? -magnitude : magnitude);
  }
  default:
    return saturate16(((product >> 32) + (int64_t{1} << plan.shift >> 1)) >>
                      plan.shift);
  }
}

/// Returns for how many of 60 random channels `form` was found.
static int checkForm(RescaleForm form) {
  std::mt19937 random(1);
  auto draw = [&](int32_t low, int32_t high) {
    return int32_t(low + random() % (uint32_t(high) - low + 1));
  };
  int found = 0;
  for (int trial = 0; trial < 60; ++trial) {
    ChannelRescale rescale;
    // Powers of two put ties on every step.
    rescale.scale = {trial % 10 ? draw(1 << 30, INT32_MAX) : 1 << 30,
                     draw(-10, -1)};
    rescale.zeroPoint = trial % 2 ? -128 : draw(-128, 100);
    rescale.min =
        form == RescaleForm::MirroredFloatBits ? -128 : rescale.zeroPoint;
    rescale.max = trial % 3 ? 127 : draw(rescale.zeroPoint, 127);
    int32_t unit = 1 << -rescale.scale.shift;
    rescale.lowest = draw(-900, 100) * unit;
    rescale.highest = rescale.lowest + draw(0, 1500) * unit;

    std::optional<RescalePlan> plan =
        searchRescale(form, rescale, getWrappedHighShift(rescale));
    if (!plan)
      continue;
    ++found;
    for (int32_t value = rescale.lowest; value <= rescale.highest; ++value) {
      int32_t expected = std::clamp(
          rescaleDoubleRounding(value, rescale.scale) + rescale.zeroPoint,
          rescale.min, rescale.max);
      if (std::clamp(run(*plan, rescale.zeroPoint, value), rescale.min,
                     rescale.max) != expected) {
        ADD_FAILURE() << "trial " << trial << ", accumulator " << value;
        break;
      }
    }
  }
  return found;
}

TEST(RescaleSearch, WrappedHigh) {
  EXPECT_GE(checkForm(RescaleForm::WrappedHigh), 50);
}

TEST(RescaleSearch, FloatBits) {
  EXPECT_GE(checkForm(RescaleForm::FloatBits), 54);
}

TEST(RescaleSearch, MirroredFloatBits) {
  EXPECT_GE(checkForm(RescaleForm::MirroredFloatBits), 50);
}

TEST(RescaleSearch, ScaledHigh) {
  EXPECT_GE(checkForm(RescaleForm::ScaledHigh), 54);
}

TEST(RescaleSearch, LeftShiftsNeedTheGeneralForm) {
  ChannelRescale rescale = {{1 << 30, 3}, 0, -128, 127, -100, 100};
  EXPECT_FALSE(searchRescale(RescaleForm::FloatBits, rescale));
  EXPECT_FALSE(searchRescale(RescaleForm::RoundTwice, rescale));
  EXPECT_TRUE(searchRescale(RescaleForm::General, rescale));
}

TEST(RescaleSearch, AffineAddEqualsThreeRoundingsOnAllPairs) {
  std::mt19937 random(2);
  int found = 0;
  for (int trial = 0; trial < 20; ++trial) {
    double lhsSlope = 0.5 + random() % 100003 / 100003.0;
    double rhsSlope = lhsSlope * (random() % 100003 + 1) / 100003.0;
    auto rhsScale = QuantizedMultiplier::fromReal(rhsSlope / lhsSlope / 2);
    auto outputScale = QuantizedMultiplier::fromReal(2 * lhsSlope / (1 << 20));
    auto reference = [&](int32_t lhs, int32_t rhs) {
      int32_t sum = (lhs - 3) * (1 << 19) +
                    rescaleDoubleRounding((rhs + 20) * (1 << 20), rhsScale);
      return std::clamp(rescaleDoubleRounding(sum, outputScale) - 7, -128, 127);
    };
    std::optional<AffineAdd> add =
        searchAffineAdd(reference, lhsSlope, rhsSlope,
                        -7 - 3 * lhsSlope + 20 * rhsSlope, -128, 127);
    if (!add)
      continue;
    ++found;
    for (int32_t lhs = -128; lhs < 128; ++lhs)
      for (int32_t rhs = -128; rhs < 128; ++rhs) {
        auto sum = int32_t(uint32_t(lhs) * add->lhsMultiplier +
                           uint32_t(rhs) * add->rhsMultiplier + add->offset);
        ASSERT_EQ(std::clamp(sum >> add->shift, -128, 127),
                  reference(lhs, rhs));
      }
  }
  EXPECT_GE(found, 12);
}
