//===- Passes.h - From kernel ops to LLVM -----------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_PASSES_H
#define QOPT_CODEGEN_PASSES_H

#include "qopt/Codegen/Options.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt {

/// Marks the arguments that stand for results after bufferization.
constexpr llvm::StringLiteral kOutputAttrName = "kernel.output";
/// Marks the function that resets a model's state.
constexpr llvm::StringLiteral kInitAttrName = "kernel.init";
/// Module attributes that the passes leave for the header and the profiler.
constexpr llvm::StringLiteral kArenaBytesAttrName = "kernel.arena_bytes";
constexpr llvm::StringLiteral kStateBytesAttrName = "kernel.state_bytes";
constexpr llvm::StringLiteral kLayersAttrName = "kernel.layers";
/// The external function that instrumented code calls with a layer's index.
constexpr llvm::StringLiteral kLayerEndSymbol = "qopt_layer_end";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Codegen/Passes.h.inc"

/// Adds the passes that take a module with static shapes, at any level from
/// `qopt` down to kernel ops, to the LLVM dialect. It must have its target.
void buildCodegenPipeline(OpPassManager &pm, const CompileOptions &options);

/// Adds the dialects and the translations that code generation needs.
void registerCodegenDialects(DialectRegistry &registry);

/// Loads every dialect that any compilation needs, after which threads can
/// compile in `context` at once.
void loadCodegenDialects(MLIRContext *context);

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_PASSES_H
