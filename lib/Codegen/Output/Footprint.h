//===- Footprint.h - The flash and the stack of an object -------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_OUTPUT_FOOTPRINT_H
#define QOPT_LIB_CODEGEN_OUTPUT_FOOTPRINT_H

#include "qopt/Codegen/Compile.h"

namespace llvm {
class Function;
} // namespace llvm

namespace mlir::qopt {

/// The bytes of each function's frame, with its saved registers.
using FrameSizes = DenseMap<const llvm::Function *, int64_t>;

/// Measures the `object` that was emitted for `module`.
llvm::Expected<Footprint> measureFootprint(const llvm::Module &module,
                                           const FrameSizes &frames,
                                           StringRef object);

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_OUTPUT_FOOTPRINT_H
