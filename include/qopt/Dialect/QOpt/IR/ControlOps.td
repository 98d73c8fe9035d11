//===- ControlOps.td - State and control flow --------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_CONTROLOPS_TD
#define QOPT_DIALECT_QOPT_IR_CONTROLOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "qopt/Dialect/QOpt/IR/QOptBase.td"

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

def QOpt_VariableOp : QOpt_Op<"variable", "Tensor that lasts between runs",
    [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let description = [{
    It starts as `initial_value`, which holds codes if the type is quantized, or
    else as real zeros. It stands for a resource variable of TFLite, or for the
    variable tensor of a recurrent op.

    ```mlir
    qopt.variable {sym_name = "total", type = tensor<4xf32>}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
    TypeAttrBase<"::mlir::RankedTensorType", "tensor type",
                 QOpt_Data.predicate>:$type,
    OptionalAttr<QOpt_DenseAttr>:$initial_value);
  let hasVerifier = 1;
}

class QOpt_SymbolUserOp<string mnemonic, string brief, list<Trait> traits = []>
    : QOpt_Op<mnemonic, brief, !listconcat(
        [DeclareOpInterfaceMethods<SymbolUserOpInterface>], traits)>;

def QOpt_ReadVariableOp : QOpt_SymbolUserOp<"read_variable",
    "Present value of a variable", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins FlatSymbolRefAttr:$variable);
  let results = (outs QOpt_Data:$result);
}

def QOpt_AssignVariableOp : QOpt_SymbolUserOp<"assign_variable",
    "New value of a variable", [MemoryEffects<[MemWrite]>]> {
  let arguments = (ins QOpt_Data:$value, FlatSymbolRefAttr:$variable);
}

def QOpt_CallOnceOp : QOpt_SymbolUserOp<"call_once",
    "Call of a function that initializes variables, in the first run only"> {
  let description = "`--qopt-fix-shapes` turns it into initial values.";
  let arguments = (ins FlatSymbolRefAttr:$callee);
}

//===----------------------------------------------------------------------===//
// Recurrent layers
//===----------------------------------------------------------------------===//

// TFLite updates these ops' state operands in place. Here the new state is a
// further result, and the state is read from and assigned to a variable.

def QOpt_LstmOp : QOpt_PureOp<"lstm", "Long short-term memory",
                              [AttrSizedOperandSegments, QOpt_Computes<>]> {
  let description = [{
    The input is one step `[batch, I]`, or a sequence `[batch, time, I]` whose
    first two axes `time_major` swaps. With `C` cells and `O` outputs, the input
    weights are `[C, I]`, the recurrent weights `[C, O]`, the projection `[O, C]`
    and its bias `[O]`; the other parameters are `[C]`. The states are
    `[batch, O]` and `[batch, C]`.

    Without the input gate's operands, that gate is one minus the forget gate.
    With `diagonal_recurrent`, the recurrent weights are `[C]`. A clip of zero is
    none. `intermediates` has the quantized types of the four gates before their
    activations (input, forget, cell, output) and of the hidden state; `f32`
    stands for one that is unused.
  }];
  defvar Maybe = Optional<QOpt_Weights>;
  let arguments = (ins QOpt_Reals:$input,
    Maybe:$input_to_input, QOpt_Weights:$input_to_forget,
    QOpt_Weights:$input_to_cell, QOpt_Weights:$input_to_output,
    Maybe:$recurrent_to_input, QOpt_Weights:$recurrent_to_forget,
    QOpt_Weights:$recurrent_to_cell, QOpt_Weights:$recurrent_to_output,
    Maybe:$cell_to_input, Maybe:$cell_to_forget, Maybe:$cell_to_output,
    Optional<QOpt_Biases>:$input_bias, QOpt_Biases:$forget_bias,
    QOpt_Biases:$cell_bias, QOpt_Biases:$output_bias,
    Maybe:$projection, Optional<QOpt_Biases>:$projection_bias,
    QOpt_Reals:$output_state, QOpt_Reals:$cell_state,
    Maybe:$input_norm, Maybe:$forget_norm, Maybe:$cell_norm, Maybe:$output_norm,
    QOpt_Fused:$activation, QOpt_Float<"0.0f">:$cell_clip,
    QOpt_Float<"0.0f">:$projection_clip, UnitAttr:$time_major,
    UnitAttr:$asymmetric_inputs, UnitAttr:$diagonal_recurrent,
    OptionalAttr<TypeArrayAttr>:$intermediates);
  let results = (outs QOpt_Reals:$output, QOpt_Reals:$new_output_state,
                      QOpt_Reals:$new_cell_state);
}

def QOpt_RnnOp : QOpt_PureOp<"rnn", "Simple recurrent layer"> {
  let description = [{
    Each step is `state = activation(weights * x + recurrent * state + bias)`,
    which is also its output. The input is laid out as for `qopt.lstm`.
  }];
  let arguments = (ins QOpt_Floats:$input, QOpt_Weights:$weights,
    QOpt_Weights:$recurrent, QOpt_Floats:$bias, QOpt_Floats:$state,
    QOpt_Fused:$activation, UnitAttr:$time_major, UnitAttr:$asymmetric_inputs);
  let results = (outs QOpt_Floats:$output, QOpt_Floats:$new_state);
}

def QOpt_SvdfOp : QOpt_PureOp<"svdf", "Low-rank filter over features and time",
                              [QOpt_Computes<>]> {
  let description = [{
    The input is `[batch, I]`, the feature weights `[F, I]`, the time weights
    `[F, M]` and the state `[batch, F * M]`. Each filter drops its oldest feature
    and appends the new one. The output `[batch, F / rank]` sums the products of
    each `rank` filters with their time weights.
  }];
  let arguments = (ins QOpt_Reals:$input, QOpt_Weights:$feature_weights,
    QOpt_Weights:$time_weights, Optional<QOpt_Biases>:$bias, QOpt_Reals:$state,
    QOpt_Positive:$rank, QOpt_Fused:$activation, UnitAttr:$asymmetric_inputs);
  let results = (outs QOpt_Reals:$output, QOpt_Reals:$new_state);
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

class QOpt_RegionOp<string mnemonic, string brief>
    : QOpt_Op<mnemonic, brief, [IsolatedFromAbove, RecursiveMemoryEffects]> {
  let results = (outs Variadic<QOpt_Tensor>:$outputs);
  let hasRegionVerifier = 1;
}

def QOpt_IfOp : QOpt_RegionOp<"if", "Choice between two graphs"> {
  let description = "Each region takes `inputs` and yields the results.";
  let arguments = (ins QOpt_Bools:$condition, Variadic<QOpt_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$then_region, SizedRegion<1>:$else_region);
}

def QOpt_WhileOp : QOpt_RegionOp<"while", "Loop"> {
  let description = [{
    Both regions take the loop's values. The first yields one `i1` element, and
    for as long as that is true the second yields the next values.

    ```mlir
    %0 = qopt.while %x ({
    ^bb0(%i: tensor<i32>):
      %limit = qopt.constant dense<9> : tensor<i32>
      %more = qopt.less %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
      qopt.yield %more : (tensor<i1>) -> ()
    }, {
    ^bb0(%i: tensor<i32>):
      %next = qopt.add %i, %i : (tensor<i32>, tensor<i32>) -> tensor<i32>
      qopt.yield %next : (tensor<i32>) -> ()
    }) : (tensor<i32>) -> tensor<i32>
    ```
  }];
  let arguments = (ins Variadic<QOpt_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$condition, SizedRegion<1>:$body);
}

def QOpt_YieldOp : QOpt_Op<"yield", "Results of a region",
    [Pure, Terminator, ParentOneOf<["IfOp", "WhileOp"]>]> {
  let arguments = (ins Variadic<QOpt_Tensor>:$values);
}

#endif // QOPT_DIALECT_QOPT_IR_CONTROLOPS_TD
