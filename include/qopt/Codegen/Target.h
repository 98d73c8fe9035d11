//===- Target.h - The processor to compile for ------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_TARGET_H
#define QOPT_CODEGEN_TARGET_H

#include "qopt/Codegen/Options.h"
#include "qopt/Target/Core.h"

#include "llvm/Support/Error.h"

#include <memory>

namespace llvm {
class TargetMachine;
class Triple;
} // namespace llvm

namespace mlir::qopt {

/// Fills in the defaults and spells out all features. Refuses what LLVM does
/// not know, or would abort on.
llvm::Expected<kernel::TargetAttr> resolveTarget(MLIRContext *context,
                                                 const TargetOptions &options);

llvm::Triple getTriple(kernel::TargetAttr target);

/// Returns a machine whose code is position-independent, if LLVM has such.
/// `target` must come from `resolveTarget`.
std::unique_ptr<llvm::TargetMachine>
createTargetMachine(kernel::TargetAttr target);

/// Returns the features of `target` to turn off, as a list like `,-zicond`,
/// because the oldest supported QEMU (7.2) and GNU as (2.40) lack them.
std::string getFeaturesToAvoid(kernel::TargetAttr target);

/// Returns whether `target` has the architecture and system of this process.
bool isHostArchitecture(kernel::TargetAttr target);

/// Fails if code for `target` may hold instructions that the host lacks.
llvm::Error checkHostCanRun(kernel::TargetAttr target);

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_TARGET_H
