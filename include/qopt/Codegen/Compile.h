//===- Compile.h - From a module to machine code ----------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_COMPILE_H
#define QOPT_CODEGEN_COMPILE_H

#include "qopt/Codegen/Interface.h"
#include "qopt/Codegen/Options.h"
#include "qopt/Dialect/Kernel/IR/Kernel.h"

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::qopt {

/// `None` only plans the model, which is enough to know its interface.
enum class CodeFormat { Object, Assembly, LLVMIR, None };

/// What an object takes of a microcontroller's memory, beside its arena.
struct Footprint {
  int64_t codeBytes = 0;
  int64_t constantBytes = 0;
  /// The frames of the deepest chain of calls. Functions from outside the
  /// object, such as `memcpy`, come on top.
  int64_t stackBytes = 0;
};

struct CompiledModel {
  ModelInterface interface;
  kernel::TargetAttr target;
  std::string code;
  /// Only an object for a microcontroller has one.
  std::optional<Footprint> footprint;
};

/// Returns a copy of `module` in which every shape is static.
OwningOpRef<ModuleOp> fixShapes(ModuleOp module, const CompileOptions &options);

/// Compiles `module`, which may be at any level from `qopt` down to kernel ops
/// and is left as it is. Errors are reported as diagnostics.
FailureOr<CompiledModel> compile(ModuleOp module, const CompileOptions &options,
                                 CodeFormat format = CodeFormat::Object);

/// Runs LLVM's backend on `module`. `footprint` is for an object.
llvm::Expected<std::string> emitCode(llvm::Module &module,
                                     kernel::TargetAttr target,
                                     CodeFormat format,
                                     Footprint *footprint = nullptr);

/// Returns a static library whose one member is the object of `model`.
llvm::Expected<std::string> createArchive(const CompiledModel &model);

/// Returns a `.so` or a `.dylib` that calls itself `fileName`. It runs `link`.
llvm::Expected<std::string> createSharedLibrary(const CompiledModel &model,
                                                StringRef fileName);

/// Links ELF `objects` with lld, in this process. Note that lld resets all of
/// the process's `llvm::cl` options.
llvm::Expected<std::string> link(ArrayRef<StringRef> objects,
                                 ArrayRef<const char *> flags);

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_COMPILE_H
