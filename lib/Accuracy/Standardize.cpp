//===- Standardize.cpp - Columns that each fill the range -----------------===//

#include "Standardize.h"

#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Quantizer/Config.h"

using namespace mlir;
using namespace mlir::qopt;

/// The steps of some channel must become this many times finer.
static constexpr double kLeastGain = 2;

std::optional<Standardization>
Standardization::find(const Stepper &stepper, const Stepper::Step &step,
                      bool isOfResult, ArrayRef<ChannelMoments> fit,
                      ArrayRef<ChannelMoments> heldOut) {
  std::optional<WeightMatrix> matrix = getWeightMatrix(stepper, step);
  if (!matrix)
    return std::nullopt;
  auto layer = cast<WeightedOpInterface>(step.op);
  Value weights = layer.getWeightOperand().get();
  unsigned slot = isOfResult ? step.outputs[0] : step.inputs[0];
  Value value = stepper.getSlots()[slot].value;
  Interval bounds = getRange(value);
  // An activation or a window's padding would meet the values without offsets.
  if (!isReal(weights) || layer.getWeightLayout().bias < 0 ||
      !(bounds.width() > 0) || hasSentinel(value) ||
      (isOfResult ? getFusedKindOf(layer) != FusedKind::None
                  : getShape(weights).size() != 2))
    return std::nullopt;

  Standardization found{layer, *matrix, {}, {}, {}};
  for (size_t c : llvm::seq(fit[slot].min.size())) {
    Interval own = fit[slot].getRange(c);
    own = own.empty() ? bounds : own.clampedTo(bounds);
    double offset = found.offset.emplace_back(std::midpoint(own.min, own.max));
    // A channel that barely varied may do more on other samples.
    double scale =
        isOfResult ? found.scale.emplace_back(
                         std::max(own.width(), 0x1p-14 * bounds.width()) / 2)
                   : 1;
    own = own.hull(heldOut[slot].getRange(c)).clampedTo(bounds);
    found.range = found.range.hull(
        {(own.min - offset) / scale, (own.max - offset) / scale});
  }
  double finest =
      found.range.width() * (isOfResult ? *llvm::min_element(found.scale) : 1);
  if (!(finest > 0 && finest * kLeastGain < bounds.including(0).width()))
    return std::nullopt;
  return found;
}

template <typename OpType>
static Value createFloatOp(OpBuilder &builder, Value input,
                           ArrayRef<float> constant, Interval range) {
  Location loc = input.getLoc();
  auto op = OpType::create(builder, loc, input.getType(), input,
                           createVector(builder, loc, constant));
  setPrecision(op, Precision::Float32);
  setRange(op, range);
  return op;
}

void Standardization::apply(WeightedOpInterface target) const {
  OpBuilder builder(target);
  Value standard = target->getResult(0);
  if (scale.empty()) {
    addToInput(target, matrix, offset);
    OpOperand &input = target.getInputOperand();
    standard = createFloatOp<SubOp>(builder, input.get(), offset, range);
    if (StringRef name = getTensorName(input.get()); !name.empty())
      setTensorName(standard, name + "/centred");
    input.set(standard);
  } else {
    Value oldWeights = target.getWeightOperand().get();
    std::vector<float> weights = readReals(oldWeights);
    for (int64_t row = 0; row < matrix.rows; ++row)
      for (int64_t column = 0; column < matrix.columns; ++column)
        weights[matrix.getIndex(row, column)] /= scale[row];
    changeBias(target, matrix.rows, [&](int64_t row, double bias) {
      return (bias - offset[row]) / scale[row];
    });
    target.getWeightOperand().set(replaceReals(builder, oldWeights, weights));
    Interval old = getRange(standard);
    builder.setInsertionPointAfter(target);
    Value scaled = createFloatOp<MulOp>(builder, standard, scale,
                                        {-old.width(), old.width()});
    Value restored = createFloatOp<AddOp>(builder, scaled, offset, old);
    standard.replaceAllUsesExcept(restored, scaled.getDefiningOp());
    setRange(standard, range);
    if (StringRef name = getTensorName(standard); !name.empty()) {
      setTensorName(scaled, name + "/scaled");
      setTensorName(restored, name);
      setTensorName(standard, name + kStandardizedSuffix);
    }
  }
  standard.getDefiningOp()->setAttr(kEqualizedAttr, builder.getUnitAttr());
}
