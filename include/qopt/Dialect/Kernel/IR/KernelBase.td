//===- KernelBase.td - The kernel dialect ------------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_KERNEL_IR_KERNELBASE_TD
#define QOPT_DIALECT_KERNEL_IR_KERNELBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::mlir::qopt::kernel";
  let summary = "Contractions with constant weights, and their target";
  let description = [{
    Float and integer models meet at the kernel level, where most of the work
    is upstream `linalg`. This dialect adds what `linalg` would hide from a
    planner: a convolution whose weights, padding and rescale are all known.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Kernel_TargetAttr : AttrDef<Kernel_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "The processor that a module is compiled for";
  let description = [{
    Stands on a module under the name `kernel.target`. `features` is LLVM's
    comma-separated list, with everything that `cpu` implies spelled out.

    ```mlir
    #kernel.target<"aarch64-linux-gnu", "neoverse-n1", "+neon,+dotprod">
    ```
  }];
  let parameters = (ins StringRefParameter<>:$triple, StringRefParameter<>:$cpu,
                        StringRefParameter<>:$features);
  let assemblyFormat = "`<` $triple `,` $cpu `,` $features `>`";
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kAttrName = "kernel.target";

    /// Returns the target of the module around `op`, or null.
    static TargetAttr lookup(::mlir::Operation *op);

    /// Returns whether `feature`, given without its `+`, is enabled.
    bool hasFeature(::llvm::StringRef feature) const;
  }];
}

#endif // QOPT_DIALECT_KERNEL_IR_KERNELBASE_TD
