//===- Feedback.cpp - State that the caller passes back -------------------===//

#include "qopt/Dialect/QOpt/Transforms/Feedback.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/Transforms/FixShapes.h"

namespace mlir::qopt {
#define GEN_PASS_DEF_CLOSEFEEDBACKPASS
#include "qopt/Dialect/QOpt/Transforms/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

SmallVector<FeedbackPair> qopt::getFeedback(func::FuncOp function) {
  SmallVector<FeedbackPair> pairs;
  for (unsigned input : llvm::seq(function.getNumArguments()))
    if (auto output =
            function.getArgAttrOfType<IntegerAttr>(input, kFeedbackAttr))
      pairs.push_back({static_cast<unsigned>(output.getInt()), input});
  return pairs;
}

void qopt::setFeedback(func::FuncOp function, FeedbackPair pair) {
  function.setArgAttr(pair.input, kFeedbackAttr,
                      Builder(function).getI64IntegerAttr(pair.output));
}

void qopt::eraseFeedback(func::FuncOp function) {
  for (FeedbackPair pair : getFeedback(function))
    function.removeArgAttr(pair.input, kFeedbackAttr);
}

/// Returns the position of the input or output that goes by `name`.
static FailureOr<unsigned> findPort(func::FuncOp function, bool isInput,
                                    StringRef name) {
  StringRef role = isInput ? "input" : "output";
  SmallVector<std::string> names;
  std::optional<unsigned> aliased;
  for (unsigned i : llvm::seq(isInput ? function.getNumArguments()
                                      : function.getNumResults())) {
    NamedAttrList attributes(isInput ? function.getArgAttrDict(i)
                                     : function.getResultAttrDict(i));
    auto own = dyn_cast_if_present<StringAttr>(attributes.get(kNameAttr));
    names.push_back(own && !own.empty() ? own.str() : (role + Twine(i)).str());
    if (names.back() == name)
      return i;
    if (attributes.get(kSignatureNameAttr) ==
        StringAttr::get(function.getContext(), name))
      aliased = i;
  }
  if (aliased)
    return *aliased;
  return emitError(UnknownLoc::get(function.getContext()))
         << "the feedback names the " << role << " '" << name
         << "', but the model's " << role << "s are '"
         << llvm::join(names, "', '") << "'";
}

LogicalResult qopt::markFeedback(func::FuncOp function,
                                 ArrayRef<std::string> pairs) {
  Location nowhere = UnknownLoc::get(function.getContext());
  for (StringRef text : pairs) {
    auto [outputName, inputName] = text.split('=');
    if (outputName.empty() || inputName.empty())
      return emitError(nowhere)
             << "the feedback '" << text << "' is not of the form OUTPUT=INPUT";
    FailureOr<unsigned> output =
        findPort(function, /*isInput=*/false, outputName);
    FailureOr<unsigned> input =
        failed(output) ? output
                       : findPort(function, /*isInput=*/true, inputName);
    if (failed(input))
      return failure();
    Type from = function.getResultTypes()[*output];
    Type to = function.getArgumentTypes()[*input];
    if (!canFeedBack(from, to))
      return emitError(nowhere)
             << "cannot feed '" << outputName << "', a " << from
             << ", back to '" << inputName << "', a " << to;
    for (FeedbackPair pair : getFeedback(function))
      if (pair.input == *input && pair.output != *output)
        return emitError(nowhere)
               << "two outputs are fed back to '" << inputName << "'";
    setFeedback(function, {*output, *input});
  }
  return success();
}

void qopt::closeFeedback(func::FuncOp function, bool keepsOutputs) {
  Operation *terminator = function.front().getTerminator();
  SymbolTable symbols(function->getParentOp());
  BitVector inputs(function.getNumArguments());
  BitVector outputs(function.getNumResults());
  for (FeedbackPair pair : getFeedback(function)) {
    Value input = function.getArgument(pair.input);
    Location loc = input.getLoc();
    OpBuilder builder(function.getContext());
    auto variable =
        VariableOp::create(builder, loc, builder.getStringAttr("feedback"),
                           TypeAttr::get(input.getType()), DenseElementsAttr());
    StringRef name = symbols.insert(variable);

    builder.setInsertionPointToStart(&function.front());
    input.replaceAllUsesWith(
        ReadVariableOp::create(builder, loc, input.getType(), name));
    builder.setInsertionPoint(terminator);
    Value next = terminator->getOperand(pair.output);
    if (next.getType() != input.getType() && isQuantized(input))
      next = QuantizeOp::create(builder, loc, input.getType(), next);
    else if (next.getType() != input.getType())
      next = DequantizeOp::create(builder, loc, input.getType(), next);
    AssignVariableOp::create(builder, loc, next, name);
    inputs.set(pair.input);
    outputs[pair.output] = !keepsOutputs;
  }
  terminator->eraseOperands(outputs);
  // A `func.func` takes any signature.
  std::ignore = function.eraseResults(outputs);
  std::ignore = function.eraseArguments(inputs);
}

namespace {
struct CloseFeedback : qopt::impl::CloseFeedbackPassBase<CloseFeedback> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<func::FuncOp> main = getMainFunction(getOperation());
    if (failed(main) || failed(fixShapes(getOperation())) ||
        failed(markFeedback(*main, pairs)))
      return signalPassFailure();
    closeFeedback(*main, keepOutputs);
  }
};
} // namespace
