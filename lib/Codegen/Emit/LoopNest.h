//===- LoopNest.h - A generic op as loops over strided memory ---*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_EMIT_LOOPNEST_H
#define QOPT_LIB_CODEGEN_EMIT_LOOPNEST_H

#include "PassDetail.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::qopt {

/// An element's position as a linear function of the loop counters.
struct Access {
  /// Null if the position itself is the value, as for `linalg.index`.
  Value memref;
  int64_t offset = 0;
  SmallVector<int64_t, 6> strides;
};

struct LoopNest {
  struct Loop {
    int64_t extent;
    bool isReduction;
  };

  struct Output : Access {
    /// The element's value so far, as the body sees it.
    Value current;
    /// What `current` starts from, or null if that is in memory.
    Value start;
  };

  /// Describes `op`, and takes over the fills that start its reductions. An
  /// input that is not linear becomes a load in the body.
  static FailureOr<LoopNest> get(linalg::GenericOp op);

  /// Drops loops of one iteration and merges those that continue each other.
  void simplify();

  /// Returns whether computing an element twice gives the same result.
  bool isIdempotent() const;

  /// Returns the associative op that updates `output`, or null.
  Operation *getCombiner(const Output &output) const;

  SmallVector<Loop, 6> loops;
  /// The access behind each value that enters the body.
  llvm::MapVector<Value, Access> inputs;
  SmallVector<Output, 1> outputs;
  Block *body = nullptr;
  /// Whether the iterations must run one at a time and in order.
  bool isSequential = false;
};

/// Returns the fill just before `op` that sets all of its operand `init`.
linalg::FillOp findStartingFill(linalg::GenericOp op, OpOperand &init);

/// By how much each value of a body grows from one lane to the next. It is 0
/// for a value that all lanes share, and unknown for one that needs a vector.
class LaneStrides {
public:
  /// Without a `vectorLoop`, every value is a scalar.
  LaneStrides(const LoopNest &nest, std::optional<unsigned> vectorLoop);

  std::optional<int64_t> get(Value value) const;
  /// Returns the stride of the element that `load` reads.
  std::optional<int64_t> getAddressStride(memref::LoadOp load) const;

private:
  std::optional<int64_t> infer(Operation *op) const;

  DenseMap<Value, std::optional<int64_t>> strides;
};

inline SmallVector<int64_t> getStrides(Value memref) {
  return cast<MemRefType>(memref.getType()).getStridesAndOffset().first;
}

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_EMIT_LOOPNEST_H
