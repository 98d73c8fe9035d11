//===- Ranges.cpp - Ranges that need no data ------------------------------===//

#include "qopt/Dialect/QOpt/Transforms/Feedback.h"
#include "qopt/Quantizer/Config.h"
#include "qopt/Quantizer/Transforms.h"

#include "mlir/IR/BuiltinOps.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::qopt;

/// What Arm NN assumes of an input, and of an unbounded activation.
static constexpr Interval kNominalRange{-15, 15};

static bool isValidRange(Interval range) {
  return range.isFinite() && range.magnitude() <= FLT_MAX;
}

LogicalResult qopt::overrideRanges(ModuleOp module,
                                   ArrayRef<std::string> overrides) {
  if (overrides.empty())
    return success();
  llvm::StringMap<SmallVector<Value, 1>> tensors = indexTensors(module);
  for (StringRef entry : overrides) {
    auto [name, bounds] = entry.rsplit('=');
    auto [min, max] = bounds.split(':');
    Interval range;
    if (min.getAsDouble(range.min) || max.getAsDouble(range.max) ||
        !isValidRange(range))
      return emitError(module.getLoc())
             << "expected NAME=MIN:MAX with finite bounds in order, but got '"
             << entry << "'";
    SmallVector<Value, 1> values = tensors.lookup(name);
    if (values.empty() || !llvm::all_of(values, isActivation))
      return emitError(module.getLoc())
             << "cannot set the range of '" << name
             << "': no float input or layer has that name";
    for (Value value : values) {
      setRange(value, range);
      setSentinel(value, false);
    }
  }
  return success();
}

void qopt::tieFeedbackRanges(func::FuncOp function) {
  for (FeedbackPair pair : getFeedback(function)) {
    Value input = function.getArgument(pair.input);
    Value output = function.front().getTerminator()->getOperand(pair.output);
    if (!isActivation(input) || !isActivation(output))
      continue;
    Interval range = getRange(input).hull(getRange(output));
    setRange(input, range);
    setRange(output, range);
  }
}

/// Returns the bounds on the results of `op` that follow from its meaning.
static Interval transferRange(Operation *op) {
  if (auto dequantize = dyn_cast<DequantizeOp>(op))
    if (QType type = getQType(dequantize.getInput()))
      return getCoveredRange(type);

  SmallVector<Interval> operands;
  Interval hull;
  for (OpOperand &operand : op->getOpOperands()) {
    bool isData = getRole(operand) == OperandRole::Data;
    Interval range = isData ? getRange(operand.get()) : Interval();
    operands.push_back(range.empty() ? Interval::everything() : range);
    if (isData)
      hull = hull.hull(operands.back());
  }
  if (hull.empty())
    return Interval::everything();

  if (auto transfer = dyn_cast<RangeTransferOpInterface>(op))
    return transfer.transferRange(operands);
  if (auto activation = dyn_cast<ActivationOpInterface>(op))
    return hull.clampedTo(getBounds(activation.getActivationKind()));
  if (std::optional<BoundedFunction> function = getBoundedFunction(op))
    return getBounds(*function);
  return isPropagating(op) ? hull : Interval::everything();
}

static Interval inferRange(Operation *op, bool useNominalRanges) {
  Interval fused = getBounds(getFusedKindOf(op));
  if (useNominalRanges) {
    if (auto nominal = dyn_cast<NominalRangeOpInterface>(op))
      return nominal.getNominalRange().clampedTo(fused);
    if (auto activation = dyn_cast<ActivationOpInterface>(op))
      return kNominalRange.clampedTo(getBounds(activation.getActivationKind()));
  }
  Interval range = transferRange(op).clampedTo(fused);
  return useNominalRanges && !range.isFinite() ? range.clampedTo(kNominalRange)
                                               : range;
}

/// Checks a range that was written by hand or by another tool.
static LogicalResult verifyRecorded(Value value, Attribute bounds,
                                    size_t count) {
  if (!bounds)
    return success();
  auto array = dyn_cast<DenseF64ArrayAttr>(bounds);
  if (!array || array.asArrayRef().size() != 2 * count)
    return emitError(value.getLoc())
           << "the range of " << describe(value) << " must be an array<f64> of "
           << 2 * count << " bounds";
  Interval range = getRange(value);
  if (range != Interval() && !isValidRange(range))
    return emitError(value.getLoc())
           << "the range of " << describe(value) << " is [" << range.min << ", "
           << range.max << "], but its bounds must be finite and in order";
  return success();
}

LogicalResult qopt::inferRanges(func::FuncOp function, bool useNominalRanges) {
  if (isQuantizedModel(function))
    return success();
  for (BlockArgument argument : function.getArguments()) {
    if (!isReal(argument))
      continue;
    if (failed(verifyRecorded(
            argument, function.getArgAttr(argument.getArgNumber(), kRangeAttr),
            1)))
      return failure();
    if (useNominalRanges && getRange(argument).empty())
      setRange(argument, kNominalRange);
  }
  for (Operation &op : function.getOps()) {
    for (Value result : op.getResults()) {
      if (!isActivation(result))
        continue;
      if (failed(verifyRecorded(result, op.getAttr(kRangesAttr),
                                op.getNumResults())))
        return failure();
      if (!getRange(result).empty())
        continue;
      if (Interval range = inferRange(&op, useNominalRanges); range.isFinite())
        setRange(result, range);
    }
  }
  return success();
}
