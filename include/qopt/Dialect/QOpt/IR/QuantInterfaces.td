//===- QuantInterfaces.td - How ops quantize ---------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_TD
#define QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_TD

// An op says how it quantizes by listing the `Quant_*` traits of this file, one
// for each interface. The ops of another dialect get the same treatment from
// external models. An op without `QParamOpInterface` stays in float.

include "mlir/IR/OpBase.td"

class Quant_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::mlir::qopt";
}

class Quant_Methods<OpInterface interface, code methods>
    : NativeOpTrait<"Implements<::mlir::qopt::" #
                    interface.cppInterfaceName # ">::Impl", [], methods> {
  let cppNamespace = "::mlir::qopt";
}

// Gives an op `interface`, with `methods` as its implementation.
class Quant_Implements<OpInterface interface, code methods>
    : TraitList<[interface, Quant_Methods<interface, methods>]>;

//===----------------------------------------------------------------------===//
// Scales and zero points
//===----------------------------------------------------------------------===//

def QParamOpInterface : Quant_OpInterface<"QParamOpInterface"> {
  let description = [{
    An op that can compute on quantized values. Its rule says where the scale
    and zero point (the *qparam*) of its results come from. The rule speaks of
    the real-valued operands and results only: axes, shapes, indices and
    conditions are never quantized.
  }];
  let methods = [
    InterfaceMethod<"Returns where the results' qparams come from.",
      "::mlir::qopt::QParamRule", "getQParamRule">,
  ];
}

class Quant_Rule<string rule>
    : Quant_Implements<QParamOpInterface,
        "::mlir::qopt::QParamRule getQParamRule() {"
        "  return ::mlir::qopt::QParamRule::" # rule # ";"
        "}">;

// Each result is quantized for its own range. This is also the rule of an op
// that has no real-valued result, such as a comparison.
class Quant_MinMax : Quant_Rule<"minMax()">;

// The result is that of the `BoundedFunction` named `function`, for which the
// scheme has a fixed qparam.
class Quant_Predefined<string function>
    : Quant_Rule<"predefined(::mlir::qopt::BoundedFunction::" # function # ")">;

// The results are whole numbers, so their scale is one too. With "Operands"
// for `whole`, that holds only when the operands are whole numbers.
class Quant_IntegerScale<string whole = "Always">
    : Quant_Rule<"integerScale(::mlir::qopt::Wholeness::" # whole # ")">;

// The op works on codes, so operands and results can share one qparam. `tie`
// is a member of `TieKind`.
class Quant_Propagate<string tie>
    : Quant_Rule<"propagate(::mlir::qopt::TieKind::" # tie # ")">;

def DecisionOpInterface : Quant_OpInterface<"DecisionOpInterface"> {
  let description = [{
    An op whose real-valued results jump as its operands change, such as a
    rounding or a suppression of boxes. The least error can flip such a result,
    so accuracy is judged on the operands. An op whose results are indices or
    booleans counts as a decision without this interface.
  }];
}

def DecomposableOpInterface : Quant_OpInterface<"DecomposableOpInterface"> {
  let description = [{
    An op of another dialect that can be spelled in qopt's ops. Once it is, qopt
    can run it, and so calibrate it, recover its accuracy and compile it.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds ops that compute the results, and returns those. The ops are
        qopt's, or can be decomposed in turn. Returns nothing, and builds
        nothing, if this op has no such form.
      }],
      "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::mlir::OpBuilder &":$builder)>,
  ];
}

//===----------------------------------------------------------------------===//
// Constants with rules of their own
//===----------------------------------------------------------------------===//

def WeightedOpInterface : Quant_OpInterface<"WeightedOpInterface"> {
  let description = [{
    An op that sums products of an input and weights, and may add a bias. The
    channels of its input and of its result are their last axes.
  }];
  let methods = [
    InterfaceMethod<"Returns the roles of the operands and the weights' axes.",
      "::mlir::qopt::WeightLayout", "getWeightLayout">,
  ];
  let extraClassDeclaration = [{
    ::mlir::OpOperand &getInputOperand();
    ::mlir::OpOperand &getWeightOperand();
    /// Returns null if the op has no bias.
    ::mlir::OpOperand *getBiasOperand();
    /// Replaces or appends the bias. Fails if the op cannot have one.
    ::llvm::LogicalResult assignBias(::mlir::Value bias);
  }];
}

// The first three arguments are operand numbers. An optional bias must be the
// last operand; -1 says that there is none. A depthwise op, whose result
// channels each read one input channel, has -1 for `inputAxis`.
class Quant_Weighted<int input, int weights, int bias, int channelAxis,
                     int inputAxis>
    : Quant_Implements<WeightedOpInterface,
        "::mlir::qopt::WeightLayout getWeightLayout() { return {" #
        !interleave([input, weights, bias, channelAxis, inputAxis], ", ") #
        "}; }">;

def ChannelParameterOpInterface
    : Quant_OpInterface<"ChannelParameterOpInterface"> {
  let description = [{
    An op with learned operands that hold one value for each channel, such as
    the slope of a PReLU or the gain and offset of a normalization.
  }];
  let methods = [
    InterfaceMethod<"Returns whether operand `index` is such a parameter.",
      "bool", "isChannelParameter", (ins "unsigned":$index)>,
  ];
}

// Every operand from number `first` on is a parameter.
class Quant_ChannelParameters<int first = 1>
    : Quant_Implements<ChannelParameterOpInterface,
        "bool isChannelParameter(unsigned index) { return index >= " # first #
        "; }">;

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

def FusedActivationOpInterface
    : Quant_OpInterface<"FusedActivationOpInterface"> {
  let description = [{
    An op that can apply an activation function to its result.
  }];
  let methods = [
    InterfaceMethod<"Returns the function that the op applies.",
      "::mlir::qopt::FusedKind", "getFusedKind">,
    InterfaceMethod<"Sets the function that the op applies.",
      "void", "setFusedKind", (ins "::mlir::qopt::FusedKind":$kind)>,
  ];
}

// `attribute` is the capitalized name of an enum attribute whose cases are
// numbered as those of `FusedKind`.
class Quant_FusedActivation<string attribute = "Activation">
    : Quant_Implements<FusedActivationOpInterface, !subst("ATTRIBUTE", attribute, [{
  ::mlir::qopt::FusedKind getFusedKind() {
    return static_cast<::mlir::qopt::FusedKind>(getATTRIBUTE());
  }
  void setFusedKind(::mlir::qopt::FusedKind kind) {
    setATTRIBUTE(static_cast<decltype(getATTRIBUTE())>(kind));
  }
}])>;

def ActivationOpInterface : Quant_OpInterface<"ActivationOpInterface"> {
  let description = [{
    An op that only applies a function which its producer could apply instead.
  }];
  let methods = [
    InterfaceMethod<"Returns the function.",
      "::mlir::qopt::FusedKind", "getActivationKind">,
  ];
}

// `kind` is a member of `FusedKind`.
class Quant_Activation<string kind>
    : Quant_Implements<ActivationOpInterface,
        "::mlir::qopt::FusedKind getActivationKind() {"
        "  return ::mlir::qopt::FusedKind::" # kind # ";"
        "}">;

//===----------------------------------------------------------------------===//
// Ranges
//===----------------------------------------------------------------------===//

def RangeTransferOpInterface : Quant_OpInterface<"RangeTransferOpInterface"> {
  let description = [{
    An op whose results' range follows from the ranges of its operands. Ops
    that propagate, have a predefined qparam or are activations need not
    implement this, since their other interfaces already say as much.
  }];
  let methods = [
    InterfaceMethod<[{
        Returns bounds on the results, before any fused activation. An unknown
        bound is infinite, in `operands` as in the answer.
      }],
      "::mlir::qopt::Interval", "transferRange",
      (ins "::llvm::ArrayRef<::mlir::qopt::Interval>":$operands)>,
  ];
}

// `range` is a C++ expression over `operands`.
class Quant_RangeTransfer<code range>
    : Quant_Implements<RangeTransferOpInterface,
        "::mlir::qopt::Interval transferRange("
        "    ::llvm::ArrayRef<::mlir::qopt::Interval> operands) {"
        "  return " # range # ";"
        "}">;

// The result of a nondecreasing function of one operand, such as `std::floor`.
class Quant_Monotone<string function> : Quant_RangeTransfer<
  "{" # function # "(operands[0].min), " # function # "(operands[0].max)}">;

def NominalRangeOpInterface : Quant_OpInterface<"NominalRangeOpInterface"> {
  let description = [{
    An op with a customary range, which Arm NN's quantizer assumes when it has
    no data. It is a guess, and is used only on request.
  }];
  let methods = [
    InterfaceMethod<"Returns the customary range of the results.",
      "::mlir::qopt::Interval", "getNominalRange">,
  ];
}

class Quant_NominalRange<int min, int max>
    : Quant_Implements<NominalRangeOpInterface,
        "::mlir::qopt::Interval getNominalRange() { return {" # min # ", " #
        max # "}; }">;

#endif // QOPT_DIALECT_QOPT_IR_QUANTINTERFACES_TD
