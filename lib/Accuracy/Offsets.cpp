//===- Offsets.cpp - Constant parts of channels, moved into biases --------===//

// The channels between two dense layers may all lie far from zero, as in the
// code of an autoencoder. The first layer can subtract an offset from each,
// which the second adds back in its bias. A ReLU between them changes nothing
// as long as no value falls below its offset.

#include "Standardize.h"

#include "qopt/Quantizer/Config.h"

using namespace mlir;
using namespace mlir::qopt;

/// An offset stays this share of a channel's range below its least value.
static constexpr double kReserve = 0.5;
/// The tensor's steps must become this many times finer.
static constexpr double kLeastGain = 1.4;

static bool isDense(Operation *op) {
  auto layer = dyn_cast<WeightedOpInterface>(op);
  return layer && !isa<WindowOpInterface>(op) &&
         layer.getWeightLayout().bias >= 0 &&
         isReal(layer.getWeightOperand().get()) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &use) {
           return &use == &layer.getInputOperand() || getConstant(use.get());
         });
}

static bool feedsDenseLayers(Operation *op) {
  return isDense(op) &&
         llvm::is_contained({FusedKind::None, FusedKind::Relu},
                            getFusedKindOf(op)) &&
         llvm::all_of(op->getUsers(), isDense);
}

bool qopt::hasDenseChain(func::FuncOp function) {
  return llvm::any_of(llvm::make_pointer_range(function.getOps()),
                      feedsDenseLayers);
}

void qopt::changeBias(WeightedOpInterface layer, int64_t rows,
                      function_ref<double(int64_t, double)> change) {
  std::vector<float> bias(rows);
  if (OpOperand *use = layer.getBiasOperand())
    bias = readReals(use->get());
  for (auto [row, value] : llvm::enumerate(bias))
    value = change(row, value);
  OpBuilder builder(layer);
  // The caller saw that the layer can have a bias.
  std::ignore = replaceBias(builder, layer, bias);
}

void qopt::addToInput(WeightedOpInterface layer, const WeightMatrix &matrix,
                      ArrayRef<float> offsets) {
  std::vector<float> weights = readReals(layer.getWeightOperand().get());
  changeBias(layer, matrix.rows, [&](int64_t row, double bias) {
    double sum = 0;
    for (int64_t column : llvm::seq(matrix.columns))
      sum += double{weights[matrix.getIndex(row, column)]} *
             offsets[matrix.getInputChannel(row, column)];
    return bias + sum;
  });
}

static void absorb(Value value, const ChannelMoments &fit,
                   const ChannelMoments &heldOut) {
  auto layer = value.getDefiningOp<WeightedOpInterface>();
  int64_t channels = std::ssize(fit.min);
  std::vector<float> offsets;
  Interval range;
  for (int64_t c : llvm::seq(channels)) {
    Interval own = fit.getRange(c), all = own.hull(heldOut.getRange(c));
    if (!own.isFinite() || !all.isFinite())
      return;
    double offset = offsets.emplace_back(
        getFusedKindOf(layer) == FusedKind::None
            ? std::midpoint(own.min, own.max)
            : std::max(own.min - kReserve * own.width(), 0.0));
    range = range.hull({all.min - offset, all.max - offset});
  }
  range = range.clampedTo(getResultBounds(layer));
  if (!(range.width() > 0 && range.including(0).width() * kLeastGain <
                                 getRange(value).including(0).width()) ||
      !llvm::all_of(value.getUsers(), [&](Operation *user) {
        return WeightMatrix::get(user, channels).has_value();
      }))
    return;

  changeBias(layer, channels,
             [&](int64_t row, double bias) { return bias - offsets[row]; });
  for (Operation *user : value.getUsers())
    addToInput(cast<WeightedOpInterface>(user),
               *WeightMatrix::get(user, channels), offsets);
  setRange(value, range);
  layer->setAttr(kEqualizedAttr, UnitAttr::get(layer.getContext()));
  if (StringRef name = getTensorName(value); !name.empty())
    setTensorName(value, name + kStandardizedSuffix);
}

LogicalResult qopt::absorbOffsets(const Experiment &experiment) {
  auto fit = experiment.measureChannels(experiment.getFit());
  auto heldOut = experiment.measureChannels(experiment.getHeldOut());
  if (failed(fit) || failed(heldOut))
    return failure();
  const Stepper &stepper = experiment.getStepper();
  for (const Stepper::Step &step : stepper.getSteps())
    if (feedsDenseLayers(step.op) && isPlanned(step.op) &&
        !hasSentinel(step.op->getResult(0)))
      absorb(step.op->getResult(0), (*fit)[step.outputs[0]],
             (*heldOut)[step.outputs[0]]);
  eraseDeadOps(stepper.getFunction());
  return success();
}
