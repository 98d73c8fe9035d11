//===- Boundary.cpp - The types of a model's inputs and outputs -----------===//

#include "Rules.h"

#include "qopt/Dialect/QOpt/Transforms/Feedback.h"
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
      request = {scheme.precision, scheme.runtime != nullptr};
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

  MutableArrayRef<OpOperand> results =
      function.front().getTerminator()->getOpOperands();
  SmallVector<QType> inTypes(ins->size()), outTypes(outs->size());
  auto choose = [&](Value value, QType adjacent, Request request, QType &type) {
    if (!isReal(value) || request.precision == Precision::Float32)
      return success();
    FailureOr<QType> chosen = chooseType(value, adjacent, request, scheme);
    type = chosen.value_or(nullptr);
    return LogicalResult(chosen);
  };
  auto getSource = [](Value output) {
    auto dequantize = output.getDefiningOp<DequantizeOp>();
    return dequantize ? getQType(dequantize.getInput()) : nullptr;
  };
  for (auto [input, request, type] :
       llvm::zip_equal(function.getArguments(), *ins, inTypes))
    if (failed(choose(input, getCommonConversion(input), request, type)))
      return failure();
  for (auto [use, request, type] : llvm::zip_equal(results, *outs, outTypes))
    if (failed(choose(use.get(), getSource(use.get()), request, type)))
      return failure();

  // The caller copies the codes of a state, so its ends need one type.
  for (auto [from, to] : getFeedback(function)) {
    Value input = function.getArgument(to);
    QType &in = inTypes[to], &out = outTypes[from];
    if (!in || !out)
      continue;
    // Errors pile up in a state, so it is as wide as it was computed.
    QType source = getSource(results[from].get());
    bool isWide = !source || getPrecision(source) == Precision::Int16 ||
                  getCommonConversion(input) != in;
    if (scheme.isProtective && (*ins)[to].acceptsAdjacent && isWide &&
        getPrecision(in) != Precision::Int16 &&
        failed(choose(input, nullptr, {Precision::Int16}, in)))
      return failure();
    out = in;
  }

  OpBuilder builder(function);
  for (auto [input, type] : llvm::zip_equal(function.getArguments(), inTypes))
    if (type)
      retypeInput(builder, input, type);
  for (auto [use, type] : llvm::zip_equal(results, outTypes))
    if (type)
      use.set(convertTo(builder, use.get(), type));
  updateSignature(function);
  eraseDeadOps(function);
  return success();
}
