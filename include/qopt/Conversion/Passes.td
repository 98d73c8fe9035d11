//===- Passes.td - Conversions between qopt's levels -------*- tablegen -*-===//

#ifndef QOPT_CONVERSION_PASSES_TD
#define QOPT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertQIntToArithPass : Pass<"convert-qint-to-arith", "ModuleOp"> {
  let summary = "Expand qint ops on scalars and vectors into arith";
  let description = [{
    Runs late, so that planners see whole ops and a target can expand one first
    in a cheaper way. Each distinct table becomes one constant `memref.global`.
  }];
  let dependentDialects = ["arith::ArithDialect", "math::MathDialect",
                           "memref::MemRefDialect", "vector::VectorDialect"];
}

#endif // QOPT_CONVERSION_PASSES_TD
