//===- ImageFuzzer.cpp - Fuzz image files ---------------------------------===//

#include "Fuzzer.h"

#include "qopt/Format/Samples.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::fuzzing;

QOPT_FUZZ(bytes) {
  TensorSpec input{"x", {}, ElementType::Float32, {3, 2, 4}};
  ImageOptions options;
  options.size = bytes.size() % 5;
  // The contents decide the format.
  auto samples = cantFail(openSamples(store(bytes, "a.png"), input, options));
  if (auto sample = llvm::expectedToOptional(samples->read(0)))
    for (float value : sample->front().getValues<float>())
      require(value >= 0 && value <= 255, "a pixel is a byte");
}
