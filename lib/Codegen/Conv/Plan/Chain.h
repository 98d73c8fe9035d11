//===- Chain.h - Stages that run together, in bands of rows -----*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_PLAN_CHAIN_H
#define QOPT_LIB_CODEGEN_CONV_PLAN_CHAIN_H

#include "Plan/StageGraph.h"

namespace mlir::qopt::conv {

/// Adjacent stages of a graph. Each band of the last rows pulls just the rows
/// that it needs through the earlier stages, so a buffer that only the chain
/// reads holds a window of rows.
class Chain {
public:
  /// Orders the stages from `begin` up to `end`, for bands of `bandRows` rows.
  /// No stage computes more than `stepRows` rows at once.
  Chain(const StageGraph &graph, size_t begin, size_t end, int64_t bandRows,
        int64_t stepRows);

  /// A stage computes `rows`, after `kept` has moved to the top of its output.
  struct Step {
    size_t stage;
    Span rows;
    std::optional<Span> kept;
  };

  size_t begin, end;
  std::vector<std::vector<Step>> bands;

  /// Returns whether only this chain reads the output of a stage.
  bool isWindow(size_t stage) const;

  /// Gives each buffer its capacity, and returns the bytes of the windows.
  int64_t sizeBuffers() const;

  int64_t getMostRows(size_t stage) const { return at(stage).mostRows; }

private:
  struct Progress {
    int64_t done = 0, top = 0, capacity = 0, mostRows = 0, steps = 0;
    /// The stages that write the inputs, where they are in the chain.
    SmallVector<std::optional<size_t>, 2> writers;
    /// The stages that read the output, with the index of that input.
    SmallVector<std::pair<size_t, unsigned>, 2> readers;
  };

  Progress &at(size_t stage) { return progress[stage - begin]; }
  const Progress &at(size_t stage) const { return progress[stage - begin]; }
  Stage &getStage(size_t stage) const { return *graph->nodes[stage].stage; }
  int64_t findFirstNeededRow(size_t stage) const;
  void advance(size_t stage, int64_t row);

  const StageGraph *graph;
  int64_t stepRows;
  std::vector<Progress> progress;
};

/// Cuts a graph into chains: so that large tensors stay in cache, or so that
/// the arena is as small as can be, or within a `budget` that is not 0.
std::vector<Chain> formChains(const StageGraph &graph,
                              const KernelLibrary &library, int64_t budget);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_PLAN_CHAIN_H
