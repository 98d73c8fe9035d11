//===- Passes.td - Passes of the qint dialect --------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QINT_TRANSFORMS_PASSES_TD
#define QOPT_DIALECT_QINT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def PruneChannelsPass : Pass<"qint-prune-channels"> {
  let summary = "Remove channels that are provably constant or never read";
  let description = [{
    Intervals of codes flow forward through convolutions and pools. A channel
    whose interval is one code moves into the biases of its readers, and one
    that no live channel has a weight for is dropped, together with the work
    that produced it. No output changes, for any input.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

#endif // QOPT_DIALECT_QINT_TRANSFORMS_PASSES_TD
