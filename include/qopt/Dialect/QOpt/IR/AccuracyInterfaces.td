//===- AccuracyInterfaces.td - How ops pass errors on ------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_TD
#define QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_TD

// What accuracy recovery asks of an op. Each interface is optional: without it
// the op is still quantized, but recovery stops there.

include "qopt/Dialect/QOpt/IR/QuantInterfaces.td"

def ChannelFlowOpInterface : Quant_OpInterface<"ChannelFlowOpInterface"> {
  let description = [{
    An op that commutes with a positive gain for each channel, which is the last
    axis. Cross-layer equalization carries such gains through it. A clamp counts,
    since no channel is amplified beyond its tensor's range.
  }];
  let methods = [
    InterfaceMethod<"Returns how the gains of the operands reach the result.",
      "::mlir::qopt::ChannelFlow", "getChannelFlow">,
  ];
}

// `flow` is a C++ expression. It is one of the kinds, or a call that gives a
// `ChannelFlow`.
class Quant_ChannelFlow<code flow>
    : Quant_Implements<ChannelFlowOpInterface,
        "::mlir::qopt::ChannelFlow getChannelFlow() {"
        "  return {::mlir::qopt::ChannelFlow::" # flow # "};"
        "}">;
defvar Quant_KeepsChannels = Quant_ChannelFlow<"First">;

def WindowOpInterface : Quant_OpInterface<"WindowOpInterface"> {
  let description = [{
    A weighted op that slides its weights over the height and the width of an
    `[N, H, W, C]` input. Any other weighted op with a matrix of weights reads
    its input as rows. Recovery gathers what each result reads accordingly.
  }];
  let methods = [
    InterfaceMethod<"Returns the window's height for 0, and its width for 1.",
      "::mlir::qopt::WindowAxis", "getWindowAxis", (ins "unsigned":$axis)>,
    InterfaceMethod<"Returns whether the window slides over the result instead.",
      "bool", "isTransposed">,
  ];
}

// For an op with the operand `weights` and the attributes `padding` and
// `strides`.
class Quant_Window<code dilation = "getDilations()[axis]",
                   code transposed = "false">
    : Quant_Implements<WindowOpInterface,
        "::mlir::qopt::WindowAxis getWindowAxis(unsigned axis) {"
        "  return {getPadding(), getShape(getWeights())[1 + axis],"
        "          getStrides()[axis], " # dilation # "};"
        "}"
        "bool isTransposed() { return " # transposed # "; }">;

def RelevantDomainOpInterface : Quant_OpInterface<"RelevantDomainOpInterface"> {
  let description = [{
    An op that saturates, so that its operand needs no codes beyond some bounds.
    Ops with `ActivationOpInterface` say as much already.
  }];
  let methods = [
    InterfaceMethod<[{
        Returns bounds to which the operand can be clamped with no effect on the
        quantized result.
      }],
      "::mlir::qopt::Interval", "getRelevantDomain">,
  ];
}

class Quant_RelevantDomain<code min, code max = "::mlir::qopt::Interval::kInfinity">
    : Quant_Implements<RelevantDomainOpInterface,
        "::mlir::qopt::Interval getRelevantDomain() { return {" # min # ", " #
        max # "}; }">;

def MagnifyingOpInterface : Quant_OpInterface<"MagnifyingOpInterface"> {
  let description = [{
    An op that makes faint operands as large as loud ones, and their errors with
    them: a logarithm or a normalization. A model with one is also judged on
    faded samples.
  }];
  let methods = [
    InterfaceMethod<[{
        Returns whether the result grows without bound near zero. A 16-bit
        kernel interpolates in a table, which fails there.
      }],
      "bool", "hasPole">,
  ];
}

class Quant_Magnifies<code pole = "false">
    : Quant_Implements<MagnifyingOpInterface,
                       "bool hasPole() { return " # pole # "; }">;

def AveragingOpInterface : Quant_OpInterface<"AveragingOpInterface"> {
  let description = [{
    An op that shares its operand's qparam, but averages the codes. Unlike an op
    that only moves them, it rounds, and it does not commute with a clamp.
  }];
}

#endif // QOPT_DIALECT_QOPT_IR_ACCURACYINTERFACES_TD
