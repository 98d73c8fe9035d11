//===- Passes.td - Passes of the kernel dialect ------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
#define QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def DecomposePass : Pass<"kernel-decompose"> {
  let summary = "Spell each convolution out in linalg";
  let description = [{
    Each `kernel.conv` becomes a pad, a reduction and an elementwise epilogue.
    This is the reference against which tiled code is compared, and the way of
    the few convolutions that no schedule fits.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::qopt::qint::QIntDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // QOPT_DIALECT_KERNEL_TRANSFORMS_PASSES_TD
