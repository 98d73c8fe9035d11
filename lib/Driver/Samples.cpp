//===- Samples.cpp - Choosing samples to show, and checking them ----------===//

#include "Samples.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Format/TFLite/TFLite.h"
#include "qopt/Quantizer/Annotations.h"

#include "llvm/Support/FormatVariadic.h"

#include <random>

using namespace mlir;
using namespace mlir::qopt;
using llvm::formatv;

std::vector<size_t> qopt::listSamples(const Workbench &bench, size_t count) {
  auto all = llvm::to_vector(llvm::seq(bench.getNumSamples()));
  if (!bench.holdsSequence())
    llvm::shuffle(all.begin(), all.end(), std::mt19937());
  return ArrayRef(all).take_front(count);
}

std::string qopt::spellFeedback(func::FuncOp function, FeedbackPair pair) {
  Signature signature = *describeSignature(function);
  return signature.outputs[pair.output].name + "=" +
         signature.inputs[pair.input].name;
}

LogicalResult qopt::checkInputs(func::FuncOp main, bool isStrict) {
  Location nowhere = UnknownLoc::get(main.getContext());
  Signature signature = *describeSignature(main);
  SmallVector<FeedbackPair> guesses = guessFeedback(main);
  for (BlockArgument input : findConstantInputs(main)) {
    StringRef name = signature.inputs[input.getArgNumber()].name;
    std::string pair = "OUTPUT=" + name.str();
    for (FeedbackPair guess : guesses)
      if (guess.input == input.getArgNumber())
        pair = spellFeedback(main, guess);
    InFlightDiagnostic problem =
        isStrict ? emitError(nowhere) : emitWarning(nowhere);
    problem << formatv(
        "the input '{0}' is {1} in every sample, so nothing that "
        "depends on it has a known range; give samples in which "
        "it varies, or --feedback '{2}' if it is a state, or "
        "--range '{0}=MIN:MAX'",
        name, getRange(input).min, pair);
    if (isStrict)
      return problem;
  }
  for (FeedbackPair guess : guesses)
    emitWarning(nowhere) << formatv(
        "the output '{0}' looks like a state for the input '{1}'. If you pass "
        "it back, errors pile up beyond those measured here; add --feedback "
        "'{0}={1}', with the samples in order",
        signature.outputs[guess.output].name,
        signature.inputs[guess.input].name);

  for (auto [input, spec, scale] : llvm::zip_equal(
           main.getArguments(), signature.inputs, getPixelScales(main))) {
    if (!scale || !isReal(input))
      continue;
    Interval pixels{-scale->mean[0] / scale->deviation[0],
                    (255 - scale->mean[0]) / scale->deviation[0]};
    Interval seen = getRange(input);
    if (seen.width() > 1.5 * pixels.width() ||
        seen.width() < 0.6 * pixels.width())
      emitWarning(nowhere) << formatv(
          "the samples of '{0}' run from {1} to {2}, but the model's metadata "
          "expects {3} to {4}; see --image-mean and --image-std",
          spec.name, seen.min, seen.max, pixels.min, pixels.max);
  }
  return success();
}
