//===- Sharing.h - Calls that threads can share -----------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_CONV_EMIT_SHARING_H
#define QOPT_LIB_CODEGEN_CONV_EMIT_SHARING_H

#include "Emit/Stage.h"

namespace mlir::qopt::conv {

/// Appends `calls`, which one stage scheduled together, to `shared`. Adjacent
/// calls that can be split, and are worth it, become one call of a function
/// that does any range of their work.
void shareCalls(KernelLibrary &library, Location loc, ArrayRef<Call> calls,
                std::vector<Call> &shared);

} // namespace mlir::qopt::conv

#endif // QOPT_LIB_CODEGEN_CONV_EMIT_SHARING_H
