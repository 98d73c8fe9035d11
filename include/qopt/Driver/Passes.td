//===- Passes.td - The Driver as a pass --------------------*- tablegen -*-===//

#ifndef QOPT_DRIVER_PASSES_TD
#define QOPT_DRIVER_PASSES_TD

include "mlir/Pass/PassBase.td"

def QuantizePass : Pass<"quantize", "::mlir::ModuleOp"> {
  let summary = "Calibrate, recover accuracy and quantize, as `qopt quantize` does";
  let description = [{
    The whole default flow. It takes each flag of `qopt quantize` as an option,
    without the dashes; a list is joined by commas.

    ```
    qopt-opt --quantize="data=calib.npz scheme=int8 io-type=quantized" model.mlir
    ```
  }];
  let options = [
    Option<"data", "data", "std::string", "", "The same as `calib`">,
  ];
}

#endif // QOPT_DRIVER_PASSES_TD
