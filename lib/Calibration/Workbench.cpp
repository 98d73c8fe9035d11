//===- Workbench.cpp - A model's samples and threads ----------------------===//

#include "qopt/Calibration/Workbench.h"

#include "qopt/Quantizer/Annotations.h"

#include "llvm/Support/Threading.h"

#include <condition_variable>
#include <thread>

using namespace mlir;
using namespace mlir::qopt;

/// Each worker holds a copy of the model's tensors.
static constexpr unsigned kMaxWorkers = 64;

static constexpr StringLiteral kInterrupted = "interrupted";

FailureOr<func::FuncOp> qopt::getMainFunction(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal())
      return function;
  return emitError(module.getLoc(), "the model has no public function");
}

FailureOr<Workbench> Workbench::create(func::FuncOp function, OpenSamples open,
                                       WorkOptions options) {
  FailureOr<Stepper> stepper = Stepper::plan(function, options.inputShapes);
  if (failed(stepper))
    return failure();
  Workbench bench;
  bench.context = function.getContext();
  Location nowhere = UnknownLoc::get(bench.context);
  if (llvm::Error error = open(stepper->getInputs()).moveInto(bench.samples))
    return emitFailure(nowhere, std::move(error));
  if (bench.samples->size() == 0)
    return emitError(nowhere, "the data holds no sample");
  options.threads = std::min(
      llvm::hardware_concurrency(options.threads).compute_thread_count(),
      kMaxWorkers);
  bench.options = std::move(options);
  return bench;
}

FailureOr<Stepper> Workbench::load(func::FuncOp function) {
  FailureOr<Stepper> stepper = Stepper::plan(function, options.inputShapes);
  if (failed(stepper) || failed(stepper->compile(cache)))
    return failure();
  return stepper;
}

std::vector<size_t> qopt::thinOut(ArrayRef<size_t> numbers, size_t count) {
  std::vector<size_t> kept(std::min(count, numbers.size()));
  for (size_t i = 0; i < kept.size(); ++i)
    kept[i] = numbers[i * numbers.size() / kept.size()];
  return kept;
}

std::vector<size_t> Workbench::pickSamples(size_t count) const {
  return thinOut(llvm::to_vector(llvm::seq(getNumSamples())), count);
}

llvm::Expected<Sample> Workbench::read(size_t number) const {
  if (number < getNumSamples())
    return samples->read(number);
  Probe probe = probes[number - getNumSamples()];
  llvm::Expected<Sample> sample = samples->read(probe.original);
  if (!sample)
    return sample;
  for (Array &array : *sample) {
    if (array.getType() != ElementType::Float32)
      continue;
    Array scaled(array.getType(), array.getShape());
    double gain = probe.firstGain;
    double ratio =
        gain == 0 ? 0
                  : std::pow(probe.lastGain / gain,
                             1.0 / static_cast<double>(array.getNumElements()));
    for (auto [to, from] :
         llvm::zip_equal(scaled.getValues<float>(), array.getValues<float>())) {
      to = static_cast<float>(from * gain);
      gain *= ratio;
    }
    array = scaled;
  }
  return sample;
}

LogicalResult Workbench::run(StringRef stage, size_t count, unsigned workers,
                             function_ref<llvm::Error(unsigned, size_t)> work,
                             Task commit) const {
  std::mutex mutex;
  std::condition_variable turn;
  std::atomic<size_t> next = 0;
  size_t done = 0;
  std::optional<std::string> problem;

  auto serve = [&](unsigned worker) {
    for (size_t position; (position = next++) < count;) {
      llvm::Error error = work(worker, position);
      std::unique_lock lock(mutex);
      turn.wait(lock, [&] { return done == position; });
      if (error && !problem)
        problem = toString(std::move(error));
      else
        llvm::consumeError(std::move(error));
      if (!problem && commit)
        commit(worker, position);
      if (!problem && worker == 0 && options.progress && !stage.empty() &&
          !options.progress(stage, done + 1, count))
        problem = kInterrupted;
      ++done;
      turn.notify_all();
      if (problem)
        return;
    }
  };
  std::vector<std::thread> threads;
  for (unsigned worker = 1; worker < std::min<size_t>(workers, count); ++worker)
    threads.emplace_back(serve, worker);
  serve(0);
  for (std::thread &thread : threads)
    thread.join();
  if (problem)
    return emitError(UnknownLoc::get(context), *problem);
  return stage.empty() ? success() : reportProgress(stage, count, count);
}

LogicalResult Workbench::reportProgress(StringRef stage, size_t done,
                                        size_t total) const {
  if (options.progress && !options.progress(stage, done, total))
    return emitError(UnknownLoc::get(context), kInterrupted);
  return success();
}

LogicalResult Workbench::forEach(StringRef stage, size_t count, Task work,
                                 Task commit) const {
  return run(
      stage, count, options.threads,
      [&](unsigned worker, size_t position) {
        work(worker, position);
        return llvm::Error::success();
      },
      commit);
}

LogicalResult Workbench::forEachSample(StringRef stage,
                                       ArrayRef<size_t> numbers,
                                       SampleTask work, Task commit,
                                       bool isSerial) const {
  return run(
      stage, numbers.size(), isSerial ? 1 : options.threads,
      [&](unsigned worker, size_t position) {
        llvm::Expected<Sample> sample = read(numbers[position]);
        if (sample)
          work(worker, position, *sample);
        return sample.takeError();
      },
      commit);
}
