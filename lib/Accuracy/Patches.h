//===- Patches.h - The inputs that one result of a layer reads --*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_PATCHES_H
#define QOPT_LIB_ACCURACY_PATCHES_H

#include "Channels.h"

namespace mlir::qopt {

/// Copies what a layer reads for one position of its result.
class PatchReader {
public:
  /// Returns nothing unless the step is a layer with constant weights.
  static std::optional<PatchReader> get(const Stepper &stepper,
                                        const Stepper::Step &step);

  const WeightMatrix &getMatrix() const { return matrix; }
  int64_t getNumPositions() const { return positions; }

  /// Writes a row of the matrix's width for each group, `groupStride` apart.
  /// Cells in the padding are left as they are.
  void read(const float *input, int64_t position, float *to,
            size_t groupStride) const;

private:
  struct Axis {
    int64_t input = 1, result = 1, size = 1, stride = 1, dilation = 1, pad = 0;
  };

  /// Returns the input cell that a tap meets; negative if there is none.
  int64_t locate(const Axis &axis, int64_t position, int64_t tap) const;

  WeightMatrix matrix{};
  int64_t positions = 0;
  Axis height, width;
  bool isTransposed = false;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_PATCHES_H
