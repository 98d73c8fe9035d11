//===- Passes.h - Conversions between qopt's levels -------------*- C++ -*-===//

#ifndef QOPT_CONVERSION_PASSES_H
#define QOPT_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;
class TypeConverter;

namespace qopt {

/// The runtimes whose reference kernels round some ops differently.
enum class Runtime { TFLite, LiteRT, Micro };

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Conversion/Passes.h.inc"

/// Makes `converter` turn quantized and unsigned tensors into signless ones,
/// and adds the patterns of `--convert-qopt-to-qint`.
void populateQOptToQIntPatterns(TypeConverter &converter,
                                RewritePatternSet &patterns,
                                Runtime match = Runtime::TFLite);

/// Makes `converter` turn complex tensors into `i64` ones, and adds the
/// patterns of `--convert-to-kernel`.
void populateToKernelPatterns(TypeConverter &converter,
                              RewritePatternSet &patterns);

/// Expands the elementwise qint ops on scalars and vectors, except
/// `qint.lookup`, whose table needs a module to live in.
void populateQIntToArithPatterns(RewritePatternSet &patterns);

} // namespace qopt
} // namespace mlir

#endif // QOPT_CONVERSION_PASSES_H
