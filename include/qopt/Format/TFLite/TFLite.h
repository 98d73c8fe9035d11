//===- TFLite.h - Import and export of .tflite and .circle ------*- C++ -*-===//

#ifndef QOPT_FORMAT_TFLITE_TFLITE_H
#define QOPT_FORMAT_TFLITE_TFLITE_H

#include "qopt/Format/Samples.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace mlir::qopt {

enum class ModelFormat { TFLite, Circle };

/// Returns the format that the identifier in `bytes` names, if any.
std::optional<ModelFormat> identifyModel(StringRef bytes);

/// Reads a model of either format into a verified module, which does not refer
/// to `file`. Reports why, and returns null, if that is impossible.
OwningOpRef<ModuleOp> importModel(llvm::MemoryBufferRef file,
                                  MLIRContext *context);

/// Returns for each input of `function` the mean and the deviation of its
/// pixels, if the model's metadata gives them.
std::vector<std::optional<ImageOptions>> getPixelScales(func::FuncOp function);

/// Where the bytes of constants go in a file.
enum class BufferPlacement {
  /// Inside the FlatBuffer, unless they would take it past 2 GB.
  Automatic,
  /// After the FlatBuffer, as for models of that size.
  Outside,
};

/// Writes a legalized copy of `module`. Nothing is written on failure.
LogicalResult
exportModel(ModuleOp module, ModelFormat format, raw_ostream &out,
            BufferPlacement placement = BufferPlacement::Automatic);

/// Does what `--qopt-legalize-for-export` does.
LogicalResult legalizeForExport(ModuleOp module, ModelFormat format);

/// Returns the names of the runtimes that can run the TFLite file of `module`.
SmallVector<StringRef> listAbleRuntimes(ModuleOp module);

/// Returns the schema's name for `op`, such as "CONV_2D", or a custom op's own.
/// An op that the formats lack has its name in the IR.
StringRef getBuiltinName(Operation *op);

/// Returns the table of operators as data, for the manual and for tests against
/// the published schemas.
llvm::json::Array describeBuiltins(MLIRContext *context);

/// Registers `--import-tflite`, `--export-tflite` and their Circle twins.
void registerModelTranslations();

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Format/TFLite/Passes.h.inc"

} // namespace mlir::qopt

#endif // QOPT_FORMAT_TFLITE_TFLITE_H
