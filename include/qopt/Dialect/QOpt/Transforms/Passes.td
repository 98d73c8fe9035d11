//===- Passes.td - Passes on the shapes of models ----------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_TRANSFORMS_PASSES_TD
#define QOPT_DIALECT_QOPT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FixShapesPass : Pass<"qopt-fix-shapes", "::mlir::ModuleOp"> {
  let summary = "Make every shape static";
  let description = [{
    Gives each input a static shape, infers all other shapes anew, and folds
    whatever depends on shapes and constants alone. An input that is not listed
    keeps the shape stored in its file, or else gets a batch of 1.

    Afterwards axes, permutations, paddings and shapes are constants, no op reads
    an empty tensor, and variables hold the initial values that `qopt.call_once`
    gave them. A model for which that is impossible is refused.
  }];
  let options = [
    ListOption<"inputShapes", "input-shapes", "std::string",
               "Shapes of inputs, each as NAME=1x224x224x3">,
  ];
}

#endif // QOPT_DIALECT_QOPT_TRANSFORMS_PASSES_TD
