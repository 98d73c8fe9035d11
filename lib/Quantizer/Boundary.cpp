//===- Boundary.cpp - The types of a model's inputs and outputs -----------===//

#include "Rules.h"

#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {
/// What is asked of one input or output.
struct Request {
  Precision precision = Precision::Float32;
  /// The type next to the boundary serves, if there is one.
  bool acceptsAdjacent = false;
};
} // namespace

static FailureOr<SmallVector<Request>>
parseRequests(func::FuncOp function, const Scheme &scheme,
              ArrayRef<std::string> names, size_t count, StringRef what) {
  if (names.empty())
    names = scheme.ioType;
  if (names.size() != 1 && names.size() != count)
    return emitError(function.getLoc())
           << "got " << names.size() << " types for " << count << " " << what;
  SmallVector<Request> requests(count);
  for (auto [i, request] : llvm::enumerate(requests)) {
    StringRef name = names[i % names.size()];
    // These only hold the place of a tensor that is not real-valued.
    if (llvm::is_contained({"bool", "int32", "int64"}, name))
      continue;
    if (name == "quantized")
      request = {scheme.precision, scheme.needsKernels};
    else if (llvm::Error error =
                 parsePrecision(name).moveInto(request.precision))
      return emitFailure(function.getLoc(), std::move(error));
  }
  return requests;
}

/// Returns the function that bounds `value`, seen through the ops that copy it.
static std::optional<BoundedFunction> findBound(Value value,
                                                const Scheme &scheme) {
  while (Operation *op = value.getDefiningOp()) {
    Tie tie = getTie(op, scheme);
    if (tie != Tie::Forward && tie != Tie::Both &&
        !isa<QuantizeOp, DequantizeOp>(op))
      return getBoundedFunction(op);
    auto operand = llvm::find_if(op->getOperands(), [](Value each) {
      return isReal(each) || getQType(each);
    });
    if (operand == op->operand_end())
      break;
    value = *operand;
  }
  return std::nullopt;
}

/// `adjacent` is the type in which the model reads or writes `value`, or null.
static FailureOr<QType> chooseType(Value value, QType adjacent, Request request,
                                   const Scheme &scheme) {
  Precision precision = request.precision;
  if (adjacent) {
    if (request.acceptsAdjacent || getPrecision(adjacent) == precision)
      return adjacent;
    if (getPrecision(adjacent) != Precision::Int16 &&
        precision != Precision::Int16)
      return cast<QType>(flipSignedness(adjacent));
  }
  if (QType predefined = getPredefinedType(
          value.getContext(), findBound(value, scheme), precision, scheme))
    return predefined;
  Interval range = getRange(value);
  if (range.empty() && adjacent)
    range = getCoveredRange(adjacent);
  if (!range.isFinite())
    return emitError(value.getLoc())
           << describe(value) << " has no range, so it cannot become "
           << stringify(precision);
  Encoding encoding = scheme.getActivationEncoding(precision);
  return getQType(value.getContext(), encoding, encoding.choose(range));
}

/// Returns the type to which all users quantize `input`, or null.
static QType getCommonConversion(Value input) {
  QType common;
  for (Operation *user : input.getUsers()) {
    QType type = isa<QuantizeOp>(user) ? getQType(user->getResult(0)) : nullptr;
    if (!type || (common && type != common))
      return nullptr;
    common = type;
  }
  return common;
}

static void retypeInput(OpBuilder &builder, Value input, QType type) {
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(input.getUses()));
  input.setType(getTensorType(input).clone(type));
  Value real = createDequantize(builder, input);
  for (OpOperand *use : uses) {
    auto quantize = dyn_cast<QuantizeOp>(use->getOwner());
    if (!quantize)
      use->set(real);
    else if (quantize.getType() == input.getType())
      quantize.getResult().replaceAllUsesWith(input);
  }
}

LogicalResult qopt::setBoundaryTypes(func::FuncOp function,
                                     const Scheme &scheme,
                                     ArrayRef<std::string> inputs,
                                     ArrayRef<std::string> outputs) {
  if (!function.isPublic())
    return success();
  auto ins = parseRequests(function, scheme, inputs, function.getNumArguments(),
                           "inputs");
  if (failed(ins))
    return failure();
  auto outs = parseRequests(function, scheme, outputs, function.getNumResults(),
                            "outputs");
  if (failed(outs))
    return failure();

  OpBuilder builder(function);
  for (auto [input, request] : llvm::zip_equal(function.getArguments(), *ins)) {
    if (!isReal(input) || request.precision == Precision::Float32)
      continue;
    FailureOr<QType> type =
        chooseType(input, getCommonConversion(input), request, scheme);
    if (failed(type))
      return failure();
    retypeInput(builder, input, *type);
  }
  for (auto [use, request] : llvm::zip_equal(
           function.front().getTerminator()->getOpOperands(), *outs)) {
    Value output = use.get();
    if (!isReal(output) || request.precision == Precision::Float32)
      continue;
    auto dequantize = output.getDefiningOp<DequantizeOp>();
    FailureOr<QType> type = chooseType(
        output, dequantize ? getQType(dequantize.getInput()) : nullptr, request,
        scheme);
    if (failed(type))
      return failure();
    use.set(convertTo(builder, output, *type));
  }
  updateSignature(function);
  eraseDeadOps(function);
  return success();
}
