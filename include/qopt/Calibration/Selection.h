//===- Selection.h - Which samples to fit to and to judge on ----*- C++ -*-===//

#ifndef QOPT_CALIBRATION_SELECTION_H
#define QOPT_CALIBRATION_SELECTION_H

// The choice rests on what the samples hold, and not on where they stand in the
// data, so no period or order can hide a kind of sample.

#include "qopt/Numerics/Interval.h"
#include "qopt/Support/Array.h"

#include <array>
#include <map>
#include <vector>

namespace mlir::qopt {

/// What tells an excerpt of the data from the others. An excerpt is one sample,
/// or for a model with state a run of them.
struct Sketch {
  /// How many numbers stand for the inputs and for the outputs, and how many
  /// tensors in between add their extremes.
  static constexpr size_t kInputs = 32, kOutputs = 16, kTensors = 16;
  using Features = std::array<float, kInputs + kOutputs + 2 * kTensors>;

  void addInput(const Array &array, llvm::ArrayRef<float> reals);
  void addOutput(llvm::ArrayRef<float> reals);
  void addRange(size_t tensor, Interval range);
  /// Extends the excerpt by the sample that follows it.
  void append(const Sketch &next);

  size_t first = 0, count = 1;
  /// Equal for equal inputs.
  uint64_t hash = 0;
  Features features{};
  /// The model's state before the first sample.
  std::vector<char> state;

private:
  size_t inputValues = 0, outputValues = 0;
};

struct PickedSample {
  size_t number;
  /// How many samples it stands for.
  double weight;
  /// Equal for twins, and for the samples of one excerpt.
  size_t kind;
};

/// The samples to fit to, or those that are held out.
struct SamplePart {
  /// Returns about `count` samples, in whole excerpts: a few that are unlike
  /// all others, and the rest at random.
  std::vector<PickedSample> pick(size_t count) const;

  size_t size() const;

  struct Excerpt {
    size_t first, count, kind;
  };
  /// In random order.
  std::vector<Excerpt> excerpts;
  /// Positions in that list, each the farthest from all before it.
  std::vector<size_t> unusual;
};

struct Selection {
  /// With too few samples for both, all are held out.
  SamplePart fit, heldOut;
  /// The samples that are not twins of each other.
  size_t distinct = 0;
  /// The model's state before each excerpt, by its first sample.
  std::map<size_t, std::vector<char>> states;
};

/// Keeps a bounded number of sketches: a random choice, and every extreme.
class SamplePool {
public:
  explicit SamplePool(size_t capacity) : capacity(capacity) {}

  void add(const Sketch &sketch);
  Selection split() const;

private:
  size_t capacity;
  /// Those with the least hashes, which drops duplicates.
  std::map<uint64_t, Sketch> random;
  /// For each feature, those with its least and its greatest value.
  std::vector<Sketch> extremes;
};

} // namespace mlir::qopt

#endif // QOPT_CALIBRATION_SELECTION_H
