//===- Passes.h - The quantization passes -----------------------*- C++ -*-===//

#ifndef QOPT_QUANTIZER_PASSES_H
#define QOPT_QUANTIZER_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qopt/Quantizer/Passes.h.inc"

} // namespace mlir::qopt

#endif // QOPT_QUANTIZER_PASSES_H
