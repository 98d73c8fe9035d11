//===- Inputs.cpp - Opening a function's samples --------------------------===//

#include "qopt/Calibration/Inputs.h"

#include "qopt/Calibration/Stepper.h"
#include "qopt/Format/TFLite/TFLite.h"

#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;
using namespace mlir::qopt;

template <typename T>
static std::vector<T> dropFedBack(func::FuncOp function, std::vector<T> all) {
  SmallVector<FeedbackPair> pairs = getFeedback(function);
  for (FeedbackPair pair : llvm::reverse(pairs))
    all.erase(all.begin() + pair.input);
  return all;
}

llvm::Expected<std::unique_ptr<SampleSource>>
qopt::openInputs(func::FuncOp function, OpenSamples open,
                 ArrayRef<TensorSpec> inputs) {
  std::vector<TensorSpec> given = dropFedBack(function, inputs.vec());
  auto scales = dropFedBack(function, getPixelScales(function));
  llvm::Expected<std::unique_ptr<SampleSource>> source = open(given);
  if (!source)
    return source;

  // A uint8 input takes pixels as they are, and floats are already normalized.
  for (auto [index, input, scale] : llvm::enumerate(given, scales))
    if (input.type == ElementType::UInt8 || !(*source)->holdsPixels(index))
      scale.reset();
  if (llvm::any_of(scales, [](const auto &scale) { return scale.has_value(); }))
    return openPixels(open, given, scales);
  return source;
}

std::vector<std::string>
qopt::completeShapes(func::FuncOp function, OpenSamples open,
                     ArrayRef<std::string> inputShapes) {
  if (llvm::all_of(function.getArgumentTypes(), [](Type type) {
        auto shaped = dyn_cast<ShapedType>(type);
        return !shaped || shaped.hasStaticShape();
      }))
    return inputShapes;

  // Whatever fails here fails again for the caller, and is reported then.
  ScopedDiagnosticHandler silence(function.getContext(), [](Diagnostic &) {});
  auto readFirst = [&](ArrayRef<TensorSpec> inputs) -> std::optional<Sample> {
    auto source = llvm::expectedToOptional(openInputs(function, open, inputs));
    if (!source || (*source)->size() == 0)
      return std::nullopt;
    return llvm::expectedToOptional((*source)->read(0));
  };
  if (FailureOr<Stepper> fixed = Stepper::plan(function, inputShapes);
      succeeded(fixed) && readFirst(fixed->getInputs()))
    return inputShapes;

  FailureOr<Signature> declared = describeSignature(function);
  if (failed(declared))
    return inputShapes;
  for (TensorSpec &input : declared->inputs)
    llvm::replace(input.shape, ShapedType::kDynamic, int64_t{-1});
  std::optional<Sample> sample = readFirst(declared->inputs);
  if (!sample)
    return inputShapes;
  std::vector<std::string> shapes;
  std::vector<TensorSpec> given = dropFedBack(function, declared->inputs);
  for (auto [input, array] : llvm::zip_equal(given, *sample))
    if (llvm::is_contained(input.shape, -1))
      shapes.push_back(llvm::formatv("{0}={1:$[x]}", input.name,
                                     llvm::iterator_range(array.getShape())));
  // The later entry for an input wins.
  llvm::append_range(shapes, inputShapes);
  return shapes;
}
