//===- Passes.td - The quantization passes -----------------*- tablegen -*-===//

#ifndef QOPT_QUANTIZER_PASSES_TD
#define QOPT_QUANTIZER_PASSES_TD

include "mlir/Pass/PassBase.td"

class QuantizerPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::qopt::QOptDialect"];
}

defvar SchemeOption = Option<"scheme", "scheme", "std::string", "\"int8\"",
                             "The scheme whose rules apply">;

def DecomposeForeignOpsPass : QuantizerPass<"qopt-decompose"> {
  let summary = "Spell the ops of other dialects in qopt's";
  let description = [{
    Replaces each op that has `DecomposableOpInterface`. The new ops get its
    names, ranges and precision. `--quantize` and the passes that run a model on
    samples do this first; `--quantize-minmax` quantizes such an op as it is.
  }];
}

def FoldPass : QuantizerPass<"qopt-fold"> {
  let summary = "Fold a float model's ops into its layers";
  let description = [{
    Folds constant subgraphs, batch norms and redundant quantize ops. Under
    TFLite's schemes it also folds activations, constant multiplies and adds,
    and pads that amount to `same` padding. The op that remains has the name and
    the range of the last op that it replaces.

    Fake-quant ops become quantize and dequantize pairs, whose qparams the later
    passes take as fixed.
  }];
  let options = [SchemeOption];
}

def InferRangesPass : QuantizerPass<"qopt-infer-ranges"> {
  let summary = "Derive the ranges that follow from an op's meaning";
  let description = [{
    Gives a range to each value that has none, where one follows from its op: a
    softmax, a ReLU6, a reshape of a known range. Recorded ranges are checked.
    Only with `static-ranges` does it guess, as Arm NN does without data.
  }];
  let options = [
    ListOption<"ranges", "range", "std::string",
               "Ranges to set first, each as NAME=MIN:MAX">,
    Option<"staticRanges", "static-ranges", "bool", "false",
           "Assume Arm NN's fixed ranges for whatever has none">,
  ];
}

def AssignPrecisionPass : QuantizerPass<"qopt-assign-precision"> {
  let summary = "Choose the type in which each op computes";
  let description = [{
    Sets `qopt.precision` on each op that has none yet, from the config or else
    from the scheme. Under `auto`, ops stay in float if they touch a mask's
    sentinel or join ranges too unlike for one scale.
  }];
  let options = [
    SchemeOption,
    Option<"config", "config", "std::string", "",
           "A JSON file of per-layer types">,
  ];
}

def AnnotatePass : QuantizerPass<"qopt-annotate"> {
  let summary = "Plan each op's qparams from its own rule and ranges";
  let description = [{
    Sets `qopt.operand_qparams` and `qopt.qparams` on each op that has a
    precision. A value that needs a range and has none is an error.
  }];
  let options = [SchemeOption];
}

def PropagatePass : QuantizerPass<"qopt-propagate"> {
  let summary = "Make the planned qparams agree across ties";
  let description = [{
    A join asks its operands for its own qparam, and a producer grants that
    unless its qparam is fixed or others read it. Then qparams flow forward
    through views and slices. Where a request was not granted, the plans of the
    two ops differ, and `--qopt-materialize` puts a requantize between them.
  }];
  let options = [
    SchemeOption,
    Option<"tfStyleMaxPool", "tf-style-maxpool", "bool", "false",
           "Let a max pool keep its operand's qparam under every scheme">,
    Option<"explain", "explain", "bool", "false",
           "Say in a remark why each value has its qparam">,
  ];
}

def QuantizeWeightsPass : QuantizerPass<"qopt-quantize-weights"> {
  let summary = "Quantize weights and channel parameters";
  let description = [{
    Replaces the weights of each op that has a precision by codes; the op itself
    stays in float. If its qparams are planned, a scale is raised where the bias
    would overflow. Weights that are already quantized are kept if they serve.
  }];
  let options = [
    SchemeOption,
    Option<"granularity", "granularity", "std::string", "",
           "channel or layer; the scheme's by default">,
    Option<"only", "only", "std::string", "",
           "Give every layer int4, int8 or int16 weights, for a float model">,
  ];
}

def MaterializePass : QuantizerPass<"qopt-materialize"> {
  let summary = "Give ops their planned types, and quantize their biases";
  let description = [{
    Also quantizes constant operands, and inserts the quantize and dequantize
    ops between values of different types. Functions keep their signatures.
  }];
  let options = [SchemeOption];
}

def SetIOTypesPass : QuantizerPass<"qopt-set-io-types"> {
  let summary = "Quantize the inputs and outputs of public functions";
  let options = [
    SchemeOption,
    ListOption<"inputs", "input-type", "std::string",
               "float, quantized or a type, for all inputs or for each">,
    ListOption<"outputs", "output-type", "std::string",
               "Likewise for the outputs">,
  ];
}

def QuantizeMinMaxPass : QuantizerPass<"quantize-minmax"> {
  let summary = "Quantize a float model from the ranges in its IR";
  let description = [{
    Runs fold, infer-ranges, assign-precision, annotate, propagate,
    quantize-weights, materialize and set-io-types, and erases what they
    recorded. A model that is already quantized is left as it is.
  }];
  let options = [
    SchemeOption,
    Option<"granularity", "granularity", "std::string", "",
           "channel or layer; the scheme's by default">,
    Option<"config", "config", "std::string", "",
           "A JSON file of per-layer types">,
    Option<"ioType", "io-type", "std::string", "",
           "float, quantized or a type, for all inputs and outputs">,
    ListOption<"inputs", "input-type", "std::string", "A type for each input">,
    ListOption<"outputs", "output-type", "std::string", "A type for each output">,
    ListOption<"ranges", "range", "std::string",
               "Ranges to set, each as NAME=MIN:MAX">,
    Option<"staticRanges", "static-ranges", "bool", "false",
           "Assume Arm NN's fixed ranges for whatever has none">,
    Option<"weightsOnly", "weights-only", "std::string", "",
           "Quantize nothing but the weights, to int4, int8 or int16">,
    Option<"tfStyleMaxPool", "tf-style-maxpool", "bool", "false",
           "Let a max pool keep its operand's qparam under every scheme">,
    Option<"keepRanges", "keep-ranges", "bool", "false",
           "Leave the ranges in the IR">,
    Option<"runtime", "runtime", "std::string", "",
           "Who will run the result: litert, qopt, micro, ethos-u or onnxruntime">,
    Option<"explain", "explain", "bool", "false",
           "Say in a remark why each value has its qparam">,
  ];
}

def RequantizePass : QuantizerPass<"qopt-requantize"> {
  let summary = "Turn an int8 model into a uint8 one, or the reverse";
  let description = "Moves every zero point and code by 128; scales stay.";
  let options = [
    Option<"target", "to", "std::string", "\"uint8\"", "int8 or uint8">,
  ];
}

def ForceQParamsPass : QuantizerPass<"qopt-force-qparams"> {
  let summary = "Overwrite the qparams of named tensors";
  let description = "Nothing is encoded anew or propagated.";
  let options = [
    ListOption<"forced", "force", "std::string", "NAME=SCALE:ZERO_POINT">,
    ListOption<"copied", "copy", "std::string", "TARGET=SOURCE">,
  ];
}

def FakeQuantizePass : QuantizerPass<"qopt-fake-quantize"> {
  let summary = "Turn a quantized model into a float one that rounds alike";
  let description = [{
    Constants are dequantized, and a quantize and dequantize pair follows each
    input and each op that computes new values.
  }];
}

def VerifyQuantizedPass : QuantizerPass<"qopt-verify-quantized"> {
  let summary = "Check a quantized model against the rules of a scheme";
  let description = [{
    Checks the types of operands, weights and biases, predefined qparams,
    integer scales and ties, and reports every op that breaks a rule.
  }];
  let options = [SchemeOption];
}

#endif // QOPT_QUANTIZER_PASSES_TD
