//===- Platform.h - What other toolchains expect of code --------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_OUTPUT_PLATFORM_H
#define QOPT_LIB_CODEGEN_OUTPUT_PLATFORM_H

#include "qopt/Dialect/Kernel/IR/Kernel.h"

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::qopt {

/// Asks for unwind tables and for the protection of branches, where the
/// module's platform has them. A program loses that protection if one of its
/// objects lacks it.
void addPlatformAttributes(llvm::Module &module);

/// Returns LLVM's `assembly` in a form that GNU as 2.40 takes too.
std::string adaptToGnuAssembler(StringRef assembly, kernel::TargetAttr target);

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_OUTPUT_PLATFORM_H
