//===- MultiplyAdds.h - The work in an op -----------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H
#define QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <cstdint>

namespace mlir {
class Operation;

namespace qopt {

class WhileOp;

/// Returns how often `loop` runs, unless the data decides that.
std::optional<int64_t> countTrips(WhileOp loop);

/// Returns the multiply-accumulates (MACs) of one run of `op`, which must have
/// static shapes: those of a convolution, a product of matrices or a recurrent
/// layer, or of such ops in its regions.
int64_t countMultiplyAdds(Operation *op);

/// Calls `visit` with each op under `root` that has MACs, and all that it does
/// in one run of `root`. Of two branches the costlier counts. Returns false if
/// the data decides the length of a loop with MACs, which then counts once.
/// `countOther` gives the MACs of an op of another dialect.
bool visitMultiplyAdds(Operation *root,
                       function_ref<void(Operation *, int64_t)> visit,
                       function_ref<int64_t(Operation *)> countOther = nullptr);

} // namespace qopt
} // namespace mlir

#endif // QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H
