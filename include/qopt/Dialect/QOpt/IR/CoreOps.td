//===- CoreOps.td - Constants and changes of qparam --------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_COREOPS_TD
#define QOPT_DIALECT_QOPT_IR_COREOPS_TD

include "qopt/Dialect/QOpt/IR/QOptBase.td"

def QOpt_ConstantOp : QOpt_Op<"constant", "Constant tensor", [Pure, ConstantLike]> {
  let description = [{
    A quantized constant holds its codes, as integers of the storage type.

    ```mlir
    %0 = qopt.constant dense<[1.0, 2.0]> : tensor<2xf32>
    %1 = qopt.constant dense<[2, 4]> : tensor<2xi8> -> tensor<2x!quant.uniform<i8:f32, 0.5>>
    ```
  }];
  let arguments = (ins QOpt_DenseAttr:$value);
  let results = (outs QOpt_Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::DenseElementsAttr":$value),
                            "build($_builder, $_state, value.getType(), value);">];
  let hasCustomAssemblyFormat = 1;
  let hasFolder = 1;
  let hasVerifier = 1;
}

def QOpt_QuantizeOp : QOpt_PureOp<"quantize", "Quantize, or change the qparam"> {
  let description = [{
    From `f32`, each code is `round(x / scale) + zero_point`, with ties away from
    zero, clamped to the storage type. A quantized input is rescaled in integers.
  }];
  let arguments = (ins QOpt_Reals:$input);
  let results = (outs QOpt_TensorOf<"Quantized", "quantized values">:$result);
  let shapeRule = "inferBroadcastShape(*this, shapes)";
}

def QOpt_DequantizeOp : QOpt_PureOp<"dequantize", "Real values of codes"> {
  let description = "Each element is `scale * (code - zero_point)`.";
  let arguments = (ins QOpt_TensorOf<"Quantized", "quantized values">:$input);
  let results = (outs QOpt_Floats:$result);
  let shapeRule = "inferBroadcastShape(*this, shapes)";
}

def QOpt_CustomOp : QOpt_Op<"custom", "Custom operator of unknown meaning"> {
  let description = [{
    Survives import and export untouched, but cannot run. `code` is the
    operator's name and `options` holds the bytes of its options.
  }];
  let arguments = (ins Variadic<QOpt_Tensor>:$inputs, StrAttr:$code,
                       DefaultValuedStrAttr<StrAttr, "">:$options,
                       QOpt_Int<1>:$version);
  let results = (outs Variadic<QOpt_Tensor>:$outputs);
}

#endif // QOPT_DIALECT_QOPT_IR_COREOPS_TD
