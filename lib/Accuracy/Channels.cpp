//===- Channels.cpp - How channels pass through a model -------------------===//

#include "Channels.h"

#include "qopt/Quantizer/Annotations.h"

using namespace mlir;
using namespace mlir::qopt;

std::optional<WeightMatrix> WeightMatrix::get(Operation *op, int64_t channels) {
  auto layer = dyn_cast<WeightedOpInterface>(op);
  if (!layer || getRole(layer.getWeightOperand()) != OperandRole::Weights)
    return std::nullopt;
  WeightLayout layout = layer.getWeightLayout();
  ArrayRef<int64_t> shape = getShape(layer.getWeightOperand().get());
  int64_t size = countElements(shape), rows = shape[layout.channelAxis];
  int64_t read = layout.isDepthwise() ? 1 : shape[layout.inputAxis];
  if (size == 0 || channels == 0)
    return std::nullopt;
  // A fully connected layer may read several rows of its input as one.
  if (!isa<WindowOpInterface>(op))
    return read % channels == 0
               ? std::optional(WeightMatrix{rows, read, 1, channels, false})
               : std::nullopt;
  return WeightMatrix{rows, size / rows, channels / read, read,
                      layout.channelAxis != 0};
}

std::optional<WeightMatrix> qopt::getWeightMatrix(const Stepper &stepper,
                                                  const Stepper::Step &step) {
  if (step.inputs.size() != 1)
    return std::nullopt;
  ArrayRef<int64_t> shape = stepper.getSlots()[step.inputs[0]].spec.shape;
  auto layer = dyn_cast<WeightedOpInterface>(step.op);
  if (!layer || shape.empty() ||
      static_cast<int>(step.operandNumbers[0]) != layer.getWeightLayout().input)
    return std::nullopt;
  return WeightMatrix::get(step.op, shape.back());
}

static ChannelFlow getFlow(Operation *op) {
  auto flowing = dyn_cast<ChannelFlowOpInterface>(op);
  return flowing ? flowing.getChannelFlow() : ChannelFlow{ChannelFlow::Blocked};
}

ChannelGraph::ChannelGraph(const Stepper &stepper, const Readout &readout)
    : stepper(stepper), firstNode{kFixed + 1} {
  for (auto [slot, tensor] : llvm::enumerate(stepper.getSlots()))
    firstNode.push_back(firstNode.back() +
                        (stepper.holdsFloats(slot) && !tensor.spec.shape.empty()
                             ? tensor.spec.shape.back()
                             : 0));
  classes.grow(firstNode.back());
  for (unsigned slot = 0; slot < stepper.getInputs().size(); ++slot)
    fix(slot);
  for (std::optional<unsigned> slot : stepper.getOutputs())
    if (slot)
      fix(*slot);
  for (const Readout::Output &output : readout.outputs)
    for (unsigned slot : output.slots)
      fix(slot);

  // Which factor of a product carries the gain depends on what the rest fixes.
  for (bool isProduct : {false, true})
    for (const Stepper::Step &step : stepper.getSteps())
      if ((getFlow(step.op).kind == ChannelFlow::Any) == isProduct &&
          !connect(step))
        for (unsigned slot :
             llvm::concat<const unsigned>(step.inputs, step.outputs))
          fix(slot);
  classes.compress();
}

void ChannelGraph::fix(unsigned slot) {
  for (int64_t c = 0; c < getNumChannels(slot); ++c)
    classes.join(kFixed, firstNode[slot] + c);
}

void ChannelGraph::link(unsigned from, unsigned to, int64_t offset) {
  for (int64_t c = 0; c < getNumChannels(from); ++c)
    classes.join(firstNode[from] + c, firstNode[to] + offset + c);
}

bool ChannelGraph::isMostlyFree(unsigned slot) const {
  return 2 * llvm::count_if(llvm::seq(firstNode[slot], firstNode[slot + 1]),
                            [&](unsigned node) {
                              return classes.findLeader(node) != kFixed;
                            }) >
         getNumChannels(slot);
}

bool ChannelGraph::isChannelConstant(Value value, unsigned slot) const {
  return getConstant(value) && isReal(value) && !getShape(value).empty() &&
         getShape(value).back() == getNumChannels(slot);
}

bool ChannelGraph::connectSum(const Stepper::Step &step) {
  unsigned result = step.outputs[0];
  for (unsigned slot : step.inputs)
    if (getNumChannels(slot) != getNumChannels(result))
      return false;
  for (OpOperand &use : step.op->getOpOperands()) {
    if (!getConstant(use.get()))
      continue;
    if (!isChannelConstant(use.get(), result))
      return false;
    constants.emplace_back(&use, result);
  }
  for (unsigned slot : step.inputs)
    link(slot, result);
  return true;
}

bool ChannelGraph::connectProduct(const Stepper::Step &step) {
  unsigned result = step.outputs[0];
  const unsigned *carrier = llvm::find_if(step.inputs, [&](unsigned slot) {
    return getNumChannels(slot) == getNumChannels(result) && isMostlyFree(slot);
  });
  for (const unsigned &slot : step.inputs) {
    if (&slot == carrier)
      link(slot, result);
    else
      fix(slot);
  }
  if (carrier != step.inputs.end())
    return true;
  for (OpOperand &use : step.op->getOpOperands()) {
    if (isChannelConstant(use.get(), result)) {
      constants.emplace_back(&use, result);
      return true;
    }
  }
  return false;
}

bool ChannelGraph::connectJoin(const Stepper::Step &step) {
  if (step.inputs.size() != step.op->getNumOperands())
    return false;
  int64_t offset = 0;
  for (unsigned slot : step.inputs) {
    link(slot, step.outputs[0], offset);
    offset += getNumChannels(slot);
  }
  return true;
}

/// Returns false unless the step commutes with gains, or can absorb them.
bool ChannelGraph::connect(const Stepper::Step &step) {
  Operation *op = step.op;
  if (step.outputs.size() != 1 || step.inputs.empty() ||
      getFusedKindOf(op) == FusedKind::Tanh ||
      llvm::any_of(llvm::concat<const unsigned>(step.inputs, step.outputs),
                   [&](unsigned slot) { return getNumChannels(slot) == 0; }))
    return false;
  unsigned input = step.inputs[0], result = step.outputs[0];

  if (auto layer = dyn_cast<WeightedOpInterface>(op)) {
    if (!getWeightMatrix(stepper, step) ||
        !isReal(layer.getWeightOperand().get()))
      return false;
    layers.push_back(&step);
    if (OpOperand *bias = layer.getBiasOperand())
      constants.emplace_back(bias, result);
    return true;
  }
  switch (ChannelFlow flow = getFlow(op); flow.kind) {
  case ChannelFlow::Blocked:
    return false;
  case ChannelFlow::All:
    return connectSum(step);
  case ChannelFlow::Any:
    return connectProduct(step);
  case ChannelFlow::Joined:
    return connectJoin(step);
  case ChannelFlow::First:
    if (step.inputs.size() != 1 || step.operandNumbers[0] != 0 ||
        getNumChannels(result) != getNumChannels(input) + flow.added)
      return false;
    link(input, result, flow.offset);
    return true;
  }
  llvm_unreachable("unknown flow");
}

void ChannelGraph::scale(ArrayRef<float> gains) const {
  OpBuilder builder(stepper.getFunction());
  auto getGains = [&](unsigned slot) {
    return llvm::map_to_vector(llvm::seq(getNumChannels(slot)), [&](int64_t c) {
      return gains[getClass(slot, c)];
    });
  };
  auto isUnit = [](ArrayRef<float> each) {
    return llvm::all_of(each, [](float gain) { return gain == 1; });
  };
  for (auto [use, slot] : constants) {
    SmallVector<float> own = getGains(slot);
    if (isUnit(own))
      continue;
    std::vector<float> values = readReals(use->get());
    for (auto [i, value] : llvm::enumerate(values))
      value *= own[i % own.size()];
    use->set(replaceReals(builder, use->get(), values));
  }
  for (const Stepper::Step *step : layers) {
    SmallVector<float> in = getGains(step->inputs[0]);
    SmallVector<float> out = getGains(step->outputs[0]);
    if (isUnit(in) && isUnit(out))
      continue;
    OpOperand &use = cast<WeightedOpInterface>(step->op).getWeightOperand();
    WeightMatrix matrix = *getWeightMatrix(stepper, *step);
    std::vector<float> values = readReals(use.get());
    for (int64_t row = 0; row < matrix.rows; ++row)
      for (int64_t column = 0; column < matrix.columns; ++column)
        values[matrix.getIndex(row, column)] *=
            out[row] / in[matrix.getInputChannel(row, column)];
    use.set(replaceReals(builder, use.get(), values));
  }
}
