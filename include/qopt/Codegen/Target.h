//===- Target.h - The processor to compile for ------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_TARGET_H
#define QOPT_CODEGEN_TARGET_H

#include "qopt/Codegen/Options.h"
#include "qopt/Dialect/Kernel/IR/Kernel.h"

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

/// Returns a machine for position-independent code. `target` must come from
/// `resolveTarget`.
std::unique_ptr<llvm::TargetMachine>
createTargetMachine(kernel::TargetAttr target);

/// Returns whether `target` has the architecture and system of this process.
bool isHostArchitecture(kernel::TargetAttr target);

/// Fails if code for `target` may hold instructions that the host lacks.
llvm::Error checkHostCanRun(kernel::TargetAttr target);

/// What the emitters need to know about a target's vector registers.
struct VectorUnit {
  enum Kind { None, X86, Neon, RVV };

  /// Describes `target`, which may be null.
  static VectorUnit get(kernel::TargetAttr target);

  /// Returns whether there are vector instructions for `element`.
  bool supports(Type element) const;

  Kind kind = None;
  /// The width of one register; on RISC-V, the least width.
  unsigned bits = 0;
  unsigned registers = 16;
  unsigned maxIntegerBits = 0;
  unsigned maxFloatBits = 0;
  /// Whether RISC-V code may assume that `bits` is the exact width.
  bool exactWidth = false;
  /// Whether masked loads and stores cost no more than plain ones.
  bool cheapMasks = false;
};

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_TARGET_H
