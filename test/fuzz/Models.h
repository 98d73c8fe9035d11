//===- Models.h - What the fuzzers of model files share ---------*- C++ -*-===//

#ifndef QOPT_TEST_FUZZ_MODELS_H
#define QOPT_TEST_FUZZ_MODELS_H

#include "Fuzzer.h"

#include "qopt/Codegen/Compile.h"
#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Driver/Compile.h"
#include "qopt/Driver/Inspect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/xxhash.h"

namespace mlir::qopt::fuzzing {

/// Returns whether running `model` is sure to take little time and memory.
inline bool isQuick(ModuleOp model) {
  OwningOpRef<ModuleOp> fixed = fixShapes(model, CompileOptions());
  auto isSmall = [](Type type) {
    return cast<ShapedType>(type).getNumElements() < 1 << 12;
  };
  auto check = [&](Operation *op) {
    auto function = dyn_cast<func::FuncOp>(op);
    TypeRange types = function ? TypeRange(function.getArgumentTypes())
                               : TypeRange(op->getResultTypes());
    return isa<WhileOp>(op) || !llvm::all_of(types, isSmall)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return fixed && !fixed->walk(check).wasInterrupted();
}

inline llvm::Expected<std::unique_ptr<SampleSource>>
openRandomSample(ArrayRef<TensorSpec> inputs) {
  LazyArrays arrays;
  for (auto [input, array] : llvm::zip(inputs, createRandomSample(inputs)))
    arrays.push_back(LazyArray::wrap(input.name, array));
  return bindArrays(std::move(arrays), inputs);
}

/// The `bytes` of its file choose among the slow things to do with `model`.
inline void useModel(ModuleOp model, StringRef bytes) {
  static const TargetOptions kTargets[] = {
      {"x86_64-linux-gnu", "znver4", ""},
      {"aarch64-linux-gnu", "cortex-a53", ""},
      {"aarch64-linux-gnu", "neoverse-v2", ""},
      {"riscv64-linux-gnu", "", ""}};
  uint64_t choice = llvm::xxh3_64bits(bytes);
  CompileOptions options;
  options.optimize = choice / 8 % 2 ? Optimize::Memory : Optimize::Speed;
  if (choice % 8 == 0 && isQuick(model)) {
    (void)runModel(model, options, openRandomSample);
  } else if (choice % 8 == 1 && isQuick(model)) {
    QuantizeOptions quantize;
    quantize.work.threads = 1;
    if (succeeded(quantizeModel(model, openRandomSample, quantize)))
      require(succeeded(verify(model)), "a quantized model is valid");
  } else {
    options.target = kTargets[choice / 16 % std::size(kTargets)];
    (void)compile(model, options);
  }
}

} // namespace mlir::qopt::fuzzing

#endif // QOPT_TEST_FUZZ_MODELS_H
