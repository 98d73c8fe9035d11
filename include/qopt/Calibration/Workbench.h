//===- Workbench.h - A model's samples and threads --------------*- C++ -*-===//

#ifndef QOPT_CALIBRATION_WORKBENCH_H
#define QOPT_CALIBRATION_WORKBENCH_H

#include "qopt/Calibration/Stepper.h"
#include "qopt/Format/Samples.h"

namespace mlir::qopt {

struct WorkOptions {
  /// How many samples run at once; 0 for one on each core.
  unsigned threads = 0;
  /// Entries of the form NAME=1x224x224x3. A dynamic batch is otherwise 1.
  std::vector<std::string> inputShapes;
  /// Called on the caller's thread as work proceeds. Returning false cancels.
  std::function<bool(StringRef stage, size_t done, size_t total)> progress;
};

/// What is needed to try variants of one model on its samples.
class Workbench {
public:
  static FailureOr<Workbench> create(func::FuncOp function, OpenSamples open,
                                     WorkOptions options = {});

  /// Compiles `function` as it is now. Only ops that changed cost time.
  FailureOr<Stepper> load(func::FuncOp function);

  size_t getNumSamples() const { return samples->size(); }
  /// Returns the numbers of at most `count` samples, evenly spread.
  std::vector<size_t> pickSamples(size_t count) const;

  /// A copy of a sample whose floats are scaled, by a gain that changes
  /// geometrically from the first element to the last.
  struct Probe {
    size_t original;
    float firstGain, lastGain;
  };
  /// Probes are numbered after the real samples, and are not counted above.
  void addProbe(Probe probe) { probes.push_back(probe); }
  auto getProbes() const {
    return llvm::seq(getNumSamples(), getNumSamples() + probes.size());
  }

  unsigned getNumWorkers() const { return options.threads; }

  /// The arguments are the worker's number and a position.
  using Task = function_ref<void(unsigned, size_t)>;
  using SampleTask = function_ref<void(unsigned, size_t, const Sample &)>;

  /// Calls `work` for each position below `count`, on several threads. Each is
  /// followed by `commit` on the same worker, but in order and one at a time,
  /// so that its sums do not depend on the number of threads.
  LogicalResult forEach(StringRef stage, size_t count, Task work,
                        Task commit = nullptr) const;
  /// Likewise for the samples with the given numbers. `isSerial` keeps to one
  /// worker, for a model whose state is to pass from sample to sample.
  LogicalResult forEachSample(StringRef stage, ArrayRef<size_t> numbers,
                              SampleTask work, Task commit = nullptr,
                              bool isSerial = false) const;

  /// Fails if the user cancels. The two functions above report by themselves,
  /// unless their `stage` is empty.
  LogicalResult reportProgress(StringRef stage, size_t done,
                               size_t total) const;

private:
  llvm::Expected<Sample> read(size_t number) const;
  LogicalResult run(StringRef stage, size_t count, unsigned workers,
                    function_ref<llvm::Error(unsigned, size_t)> work,
                    Task commit) const;

  MLIRContext *context = nullptr;
  WorkOptions options;
  std::unique_ptr<SampleSource> samples;
  SmallVector<Probe> probes;
  StepCache cache;
};

/// Returns at most `count` of `numbers`, evenly spread.
std::vector<size_t> thinOut(ArrayRef<size_t> numbers, size_t count);

/// Returns the first public function of `module`, which is the model.
FailureOr<func::FuncOp> getMainFunction(ModuleOp module);

} // namespace mlir::qopt

#endif // QOPT_CALIBRATION_WORKBENCH_H
