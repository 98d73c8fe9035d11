//===- Run.cpp - Run a model on samples -----------------------------------===//

#include "qopt/Driver/Compile.h"

#include "qopt/Codegen/Emulator.h"
#include "qopt/Codegen/Executable.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Codegen/ThreadTeam.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Format/Samples.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qopt;

static llvm::Expected<size_t> findSignature(const ModelInterface &model,
                                            StringRef key) {
  SmallVector<StringRef> keys;
  for (const Signature &signature : model.signatures) {
    if (key.empty() || signature.name == key)
      return keys.size();
    keys.push_back(signature.name);
  }
  return llvm::createStringError("the model has no signature '" + key +
                                 "', only " + llvm::join(keys, ", "));
}

static llvm::Error runOnHost(const CompiledModel &model, size_t signature,
                             const SampleSource &samples,
                             ArrayRef<Array> outputs, unsigned threads) {
  llvm::Expected<std::unique_ptr<Executable>> executable =
      Executable::load(model);
  if (!executable)
    return executable.takeError();
  Array arena = (*executable)->createArena();
  ThreadTeam team(threads);
  for (size_t index : llvm::seq(samples.size())) {
    llvm::Expected<Sample> sample = samples.read(index);
    if (!sample)
      return sample.takeError();
    auto rows = llvm::map_to_vector(
        outputs, [&](const Array &all) { return all[index]; });
    (*executable)
        ->run(*sample, rows, arena, threads > 1 ? &team : nullptr, signature);
  }
  return llvm::Error::success();
}

FailureOr<std::vector<NamedArray>> qopt::runModel(ModuleOp model,
                                                  const CompileOptions &options,
                                                  OpenSamples open,
                                                  const RunOptions &run) {
  MLIRContext *context = model.getContext();
  auto target = report(context, resolveTarget(context, options.target));
  if (failed(target))
    return failure();
  bool isForeign = !isHostArchitecture(*target);
  CompileOptions runnable = options;
  if (isForeign)
    runnable.target.features += getFeaturesToAvoid(*target);
  else if (failed(report(context, checkHostCanRun(*target))))
    return failure();

  FailureOr<CompiledModel> compiled = compile(model, runnable);
  if (failed(compiled))
    return failure();
  auto index =
      report(context, findSignature(compiled->interface, run.signature));
  if (failed(index))
    return failure();
  const Signature &signature = compiled->interface.signatures[*index];
  auto samples = report(context, open(signature.inputs));
  if (failed(samples))
    return failure();

  SmallVector<Array> outputs;
  for (const TensorSpec &spec : signature.outputs) {
    SmallVector<int64_t> shape{int64_t((*samples)->size())};
    shape.append(spec.shape);
    outputs.emplace_back(spec.type, shape);
  }
  if (failed(report(context, isForeign ? emulate(*compiled, *index, **samples,
                                                 outputs, run.vectorBits)
                                       : runOnHost(*compiled, *index, **samples,
                                                   outputs, run.threads))))
    return failure();

  std::vector<NamedArray> results;
  llvm::StringSet<> names;
  for (auto [position, spec, array] :
       llvm::enumerate(signature.outputs, outputs)) {
    std::string name = spec.name;
    while (!names.insert(name).second)
      name += "_" + std::to_string(position);
    results.push_back({name, run.dequantize ? dequantize(array, spec) : array});
  }
  return results;
}
