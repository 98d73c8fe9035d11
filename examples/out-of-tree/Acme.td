//===- Acme.td - The ops of an imaginary accelerator -------*- tablegen -*-===//

#ifndef QOPT_EXAMPLES_OUT_OF_TREE_ACME_TD
#define QOPT_EXAMPLES_OUT_OF_TREE_ACME_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/IR/OpBase.td"

def Acme_Dialect : Dialect {
  let name = "acme";
  let cppNamespace = "::acme";
}

class Acme_Op<string mnemonic, dag operands> : Op<Acme_Dialect, mnemonic, [Pure]> {
  let arguments = operands;
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

// `input * weights + bias`, where the weights are `[inputs, outputs]`.
def Acme_DenseOp : Acme_Op<"dense",
  (ins AnyRankedTensor:$input, AnyRankedTensor:$weights, AnyRankedTensor:$bias)>;

// The elements in reverse order.
def Acme_FlipOp : Acme_Op<"flip", (ins AnyRankedTensor:$input)>;

// The logistic function.
def Acme_SquashOp : Acme_Op<"squash", (ins AnyRankedTensor:$input)>;

#endif // QOPT_EXAMPLES_OUT_OF_TREE_ACME_TD
