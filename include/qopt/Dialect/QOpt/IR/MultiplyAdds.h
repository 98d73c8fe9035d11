//===- MultiplyAdds.h - The work in an op -----------------------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H
#define QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H

#include <cstdint>

namespace mlir {
class Operation;

namespace qopt {

/// Returns the multiply-accumulates (MACs) of a convolution, a product of
/// matrices or a recurrent layer with static shapes, and 0 for any other op.
int64_t countMultiplyAdds(Operation *op);

} // namespace qopt
} // namespace mlir

#endif // QOPT_DIALECT_QOPT_IR_MULTIPLYADDS_H
