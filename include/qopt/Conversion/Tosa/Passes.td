//===- Passes.td - Conversions from and to TOSA ------------*- tablegen -*-===//

#ifndef QOPT_CONVERSION_TOSA_PASSES_TD
#define QOPT_CONVERSION_TOSA_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertTosaToQOptPass : Pass<"convert-tosa-to-qopt", "::mlir::ModuleOp"> {
  let summary = "Turn float TOSA into the qopt dialect";
  let description = [{
    Explicit padding becomes `same` or `valid` where it equals one of them, a
    product with a constant matrix becomes a fully connected layer, and the five
    ops that spell a softmax become one, so that each is quantized as a layer.
    The quantizer and the tools run this conversion by themselves.
  }];
}

def ConvertQIntToTosaPass : Pass<"convert-qint-to-tosa", "::mlir::ModuleOp"> {
  let summary = "Turn the result of --convert-qopt-to-qint into TOSA";
  let description = [{
    Integer layers become integer TOSA with the `doubleround` extension, whose
    rescale is that of `qint`. Layers that stayed in float become float TOSA.
    A quantized argument or result keeps its qparam in `qopt.scale` and
    `qopt.zero_point`.
  }];
}

def ConvertQOptToTosaPass : Pass<"convert-qopt-to-tosa", "::mlir::ModuleOp"> {
  let summary = "Turn a float or quantized model into TOSA";
  let description = [{
    Runs `--qopt-fix-shapes`, `--convert-qopt-to-qint` and
    `--convert-qint-to-tosa`. A product of two activations, for which `qint` has
    no op, goes to `tosa.matmul` directly.
  }];
}

#endif // QOPT_CONVERSION_TOSA_PASSES_TD
