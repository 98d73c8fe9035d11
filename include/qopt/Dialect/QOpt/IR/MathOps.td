//===- MathOps.td - Elementwise ops and reductions ---------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MATHOPS_TD
#define QOPT_DIALECT_QOPT_IR_MATHOPS_TD

include "qopt/Dialect/QOpt/IR/QOptBase.td"

//===----------------------------------------------------------------------===//
// Functions of one operand
//===----------------------------------------------------------------------===//

class QOpt_UnaryOp<string mnemonic, string brief, string meaning,
                   list<Trait> traits = [], Type type = QOpt_Reals,
                   dag options = (ins)>
    : QOpt_ElementwiseOp<mnemonic, brief, meaning,
                         !listconcat([QOpt_Computes<>], traits)> {
  let arguments = !con((ins type:$input), options);
  let results = (outs type:$result);
}

def QOpt_AbsOp : QOpt_UnaryOp<"abs", "Absolute value", "abs(x)",
  [Quant_MinMax<>], QOpt_Numbers>;
def QOpt_NegOp : QOpt_UnaryOp<"neg", "Negation", "-x", [], QOpt_Numbers>;
def QOpt_SignOp : QOpt_UnaryOp<"sign", "Sign",
  "select(x > 0, x.like(1), select(x < 0, x.like(-1), 0))", [DecisionOpInterface],
  QOpt_Numbers>;
def QOpt_SquareOp : QOpt_UnaryOp<"square", "Square", "x * x", [], QOpt_Numbers>;
def QOpt_SqrtOp : QOpt_UnaryOp<"sqrt", "Square root", "sqrt(x)">;
def QOpt_RsqrtOp : QOpt_UnaryOp<"rsqrt", "Reciprocal square root",
  "x.like(1) / sqrt(x)", [Quant_MinMax<>, Quant_Magnifies<"true">]>;
def QOpt_ExpOp : QOpt_UnaryOp<"exp", "Exponential", "exp(x)",
  [Quant_MinMax<>]>;
def QOpt_LogOp : QOpt_UnaryOp<"log", "Natural logarithm", "log(x)",
  [Quant_MinMax<>, Quant_Magnifies<"true">]>;
def QOpt_SinOp : QOpt_UnaryOp<"sin", "Sine", "sin(x)">;
def QOpt_CosOp : QOpt_UnaryOp<"cos", "Cosine", "cos(x)">;
def QOpt_ErfOp : QOpt_UnaryOp<"erf", "Error function, which only TOSA has",
  "x.like(1) - erfc(x)", [Quant_MinMax<>]>;
def QOpt_FloorOp : QOpt_UnaryOp<"floor", "Round down", "floor(x)",
  [Quant_IntegerScale<>, Quant_Monotone<"std::floor">, DecisionOpInterface]>;
def QOpt_CeilOp : QOpt_UnaryOp<"ceil", "Round up", "ceil(x)",
  [Quant_IntegerScale<>, Quant_Monotone<"std::ceil">, DecisionOpInterface]>;
def QOpt_RoundOp : QOpt_UnaryOp<"round", "Round to nearest, ties to even",
  "roundEven(x)", [DecisionOpInterface]>;
def QOpt_LogicalNotOp : QOpt_UnaryOp<"logical_not", "Logical negation",
  "x == 0", [], QOpt_Bools>;

def QOpt_ReluOp : QOpt_UnaryOp<"relu", "Rectifier", "max(x, 0)",
  [Quant_MinMax<>, Quant_Activation<"Relu">, Quant_KeepsChannels]>;
def QOpt_Relu6Op : QOpt_UnaryOp<"relu6", "Clamp to [0, 6]", "clamp(x, 0, 6)",
  [Quant_MinMax<>, Quant_Activation<"Relu6">, Quant_KeepsChannels]>;
def QOpt_ReluN1To1Op : QOpt_UnaryOp<"relu_n1_to_1", "Clamp to [-1, 1]",
  "clamp(x, -1, 1)", [Quant_MinMax<>, Quant_Activation<"ReluN1To1">]>;
def QOpt_Relu0To1Op : QOpt_UnaryOp<"relu_0_to_1", "Clamp to [0, 1]",
  "clamp(x, 0, 1)", [Quant_MinMax<>, Quant_RangeTransfer<"{0, 1}">]>;
def QOpt_LeakyReluOp : QOpt_UnaryOp<"leaky_relu", "Leaky rectifier",
  "select(x > 0, x, x * getAlpha())",
  [Quant_MinMax<>, Quant_NominalRange<-5, 15>, Quant_KeepsChannels], QOpt_Reals,
  (ins QOpt_FloatAttr:$alpha)>;
def QOpt_EluOp : QOpt_UnaryOp<"elu", "Exponential linear unit",
  "select(x < 0, expm1(x), x)", [Quant_MinMax<>]>;
def QOpt_GeluOp : QOpt_UnaryOp<"gelu", "Gaussian error linear unit",
  "x * 0.5 * (getApproximate() ? tanh((x + x * 0.044715 * x * x) * 0.7978845608) + 1 : erfc(x * -0.7071067812))",
  [Quant_MinMax<>], QOpt_Reals, (ins UnitAttr:$approximate)>;
def QOpt_HardSwishOp : QOpt_UnaryOp<"hard_swish", "Hard swish",
  "x * clamp(x + 3, 0, 6) / 6", [Quant_MinMax<>, Quant_RelevantDomain<"-3">]>;
// Beyond these domains, not even a 16-bit result changes.
def QOpt_LogisticOp : QOpt_UnaryOp<"logistic", "Sigmoid",
  "x.like(1) / (exp(-x) + 1)",
  [Quant_Predefined<"Logistic">, Quant_RelevantDomain<"-11.1", "11.1">]>;
def QOpt_TanhOp : QOpt_UnaryOp<"tanh", "Hyperbolic tangent", "tanh(x)",
  [Quant_Predefined<"Tanh">, Quant_RelevantDomain<"-5.9", "5.9">]>;

def QOpt_FakeQuantOp : QOpt_UnaryOp<"fake_quant",
  "Round to the grid of a range learned in training",
  "fakeQuantize(x, getMin(), getMax(), getNumBits(), getNarrowRange())", [],
  QOpt_Floats,
  (ins QOpt_FloatAttr:$min, QOpt_FloatAttr:$max, QOpt_Int<8>:$num_bits,
       UnitAttr:$narrow_range)> {
  let hasVerifier = 1;
}

def QOpt_CastOp : QOpt_ElementwiseOp<"cast", "Conversion between types",
    "convert(x, getType().getElementType())"> {
  let details = [{
    A float is rounded toward zero and saturates, and NaN becomes 0. An integer
    wraps, and whatever is not zero is true. Unlike any other op, a cast reads
    and writes a quantized tensor's codes, as integers of its storage type.
  }];
  let arguments = (ins QOpt_TensorOf<"Comparable", "numbers or i1">:$input);
  let results = (outs QOpt_TensorOf<"Comparable", "numbers or i1">:$result);
}

def QOpt_BucketizeOp : QOpt_ElementwiseOp<"bucketize", "Number of a bucket",
    "countAtMost(getBoundaries(), x)"> {
  let arguments = (ins QOpt_TensorOf<"Bias", "f32, i32 or i64">:$input,
                       DenseF32ArrayAttr:$boundaries);
  let results = (outs QOpt_TensorOf<"Int32", "i32">:$result);
}

class QOpt_ComplexPartOp<string mnemonic, string brief>
    : QOpt_PureOp<mnemonic, brief> {
  let arguments = (ins QOpt_Complexes:$input);
  let results = (outs QOpt_Floats:$result);
  let shapeRule = "inferBroadcastShape(*this, shapes)";
}
def QOpt_RealOp : QOpt_ComplexPartOp<"real", "Real part">;
def QOpt_ImagOp : QOpt_ComplexPartOp<"imag", "Imaginary part">;
def QOpt_ComplexAbsOp : QOpt_ComplexPartOp<"complex_abs", "Magnitude">;

//===----------------------------------------------------------------------===//
// Functions of several operands
//===----------------------------------------------------------------------===//

class QOpt_BinaryOp<string mnemonic, string brief, string meaning,
                    list<Trait> traits = [], Type type = QOpt_Numbers,
                    dag options = (ins)>
    : QOpt_ElementwiseOp<mnemonic, brief, meaning,
                         !listconcat([QOpt_Computes<[0, 1]>], traits)> {
  let arguments = !con((ins type:$lhs, type:$rhs), options);
  let results = (outs type:$result);
}

class QOpt_ArithmeticOp<string mnemonic, string brief, string meaning,
                        list<Trait> traits = [], dag options = (ins)>
    : QOpt_BinaryOp<mnemonic, brief, meaning,
                    !listconcat([Quant_FusedActivation<>], traits), QOpt_Numbers,
                    !con((ins QOpt_Fused:$activation), options)>;

let details = [{
    `pot_scale` asks for TFLite's legacy int16 kernel, which needs every scale
    to be a power of two and shifts instead of multiplying.
  }] in {
def QOpt_AddOp : QOpt_ArithmeticOp<"add", "Sum", "x + y",
  [Quant_MinMax<>, Quant_NominalRange<-20, 20>, Quant_ChannelFlow<"All">],
  (ins UnitAttr:$pot_scale)>;
def QOpt_SubOp : QOpt_ArithmeticOp<"sub", "Difference", "x - y",
  [Quant_MinMax<>, Quant_ChannelFlow<"All">], (ins UnitAttr:$pot_scale)>;
}
def QOpt_MulOp : QOpt_ArithmeticOp<"mul", "Product", "x * y",
  [Quant_MinMax<>, Quant_ChannelFlow<"Any">]>;
let details = "An integer divisor of zero counts as one." in {
def QOpt_DivOp : QOpt_ArithmeticOp<"div", "Quotient", "x / y">;
def QOpt_FloorDivOp : QOpt_BinaryOp<"floor_div", "Quotient, rounded down",
  "floorDiv(x, y)", [Quant_IntegerScale<>, DecisionOpInterface]>;
def QOpt_FloorModOp : QOpt_BinaryOp<"floor_mod",
  "Remainder with the divisor's sign", "floorMod(x, y)",
  [Quant_IntegerScale<"Operands">]>;
}
def QOpt_PowOp : QOpt_BinaryOp<"pow", "Power", "pow(x, y)">;
def QOpt_Atan2Op : QOpt_BinaryOp<"atan2", "Angle of the point (rhs, lhs)",
  "atan2(x, y)", [], QOpt_Floats>;
def QOpt_SquaredDifferenceOp : QOpt_BinaryOp<"squared_difference",
  "Square of the difference", "(x - y) * (x - y)", [Quant_MinMax<>]>;
def QOpt_MaximumOp : QOpt_BinaryOp<"maximum", "Larger value", "max(x, y)",
  [Quant_Propagate<"Kernel">]>;
def QOpt_MinimumOp : QOpt_BinaryOp<"minimum", "Smaller value", "min(x, y)",
  [Quant_Propagate<"Kernel">]>;
def QOpt_LogicalAndOp : QOpt_BinaryOp<"logical_and", "Conjunction", "x & y", [],
  QOpt_Bools>;
def QOpt_LogicalOrOp : QOpt_BinaryOp<"logical_or", "Disjunction", "x | y", [],
  QOpt_Bools>;
def QOpt_BitwiseXorOp : QOpt_BinaryOp<"bitwise_xor", "Exclusive or", "x ^ y", [],
  QOpt_Integers>;
def QOpt_RightShiftOp : QOpt_BinaryOp<"right_shift",
  "Shift by a count that is clamped to the width", "x >> y", [], QOpt_Integers>;

class QOpt_CompareOp<string mnemonic, string relation, Type type = QOpt_Numbers>
    : QOpt_ElementwiseOp<mnemonic, "Comparison `" # relation # "`",
                         "x " # relation # " y",
                         [QOpt_AlikeOperands<>, Quant_MinMax<>]> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs QOpt_Bools:$result);
}
defvar QOpt_Comparables = QOpt_TensorOf<"Comparable", "numbers or i1">;
def QOpt_EqualOp : QOpt_CompareOp<"equal", "==", QOpt_Comparables>;
def QOpt_NotEqualOp : QOpt_CompareOp<"not_equal", "!=", QOpt_Comparables>;
def QOpt_LessOp : QOpt_CompareOp<"less", "<">;
def QOpt_LessEqualOp : QOpt_CompareOp<"less_equal", "<=">;
def QOpt_GreaterOp : QOpt_CompareOp<"greater", ">">;
def QOpt_GreaterEqualOp : QOpt_CompareOp<"greater_equal", ">=">;

def QOpt_SelectOp : QOpt_ElementwiseOp<"select", "Choice by a condition",
    "select(x, y, z)", [QOpt_Moves<[1, 2]>, Quant_Propagate<"Kernel">]> {
  let arguments = (ins QOpt_Bools:$condition, QOpt_Comparables:$on_true,
                       QOpt_Comparables:$on_false);
  let results = (outs QOpt_Comparables:$result);
}

def QOpt_AddNOp : QOpt_ElementwiseOp<"add_n", "Sum of any number of tensors",
    "sum(operands)", [QOpt_Computes<QOpt_AllOperands>]> {
  let arguments = (ins Variadic<QOpt_Biases>:$inputs);
  let results = (outs QOpt_Biases:$result);
}

def QOpt_PReluOp : QOpt_ElementwiseOp<"prelu", "Rectifier with learned slopes",
    "select(x >= 0, x, x * y)",
    [QOpt_Computes<>, Quant_MinMax<>, Quant_ChannelParameters<>,
     Quant_KeepsChannels]> {
  let arguments = (ins QOpt_Reals:$input, QOpt_Weights:$alpha);
  let results = (outs QOpt_Reals:$result);
}

def QOpt_BatchNormOp : QOpt_ElementwiseOp<"batch_norm",
    "Normalization by learned statistics",
    "(x - y) / sqrt(operands[2] + getEpsilon()) * operands[3] + operands[4]",
    [QOpt_Computes<>, Quant_MinMax<>, Quant_ChannelParameters<>,
     Quant_NominalRange<-15, 15>]> {
  let arguments = (ins QOpt_Reals:$input, QOpt_Weights:$mean,
                       QOpt_Weights:$variance, QOpt_Weights:$gamma,
                       QOpt_Weights:$beta, QOpt_Float<"1e-3f">:$epsilon);
  let results = (outs QOpt_Reals:$result);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

class QOpt_ReduceOp<string mnemonic, string brief, list<Trait> traits = [],
                    Type type = QOpt_Numbers>
    : QOpt_PureOp<mnemonic, brief # " over the given axes",
                  !listconcat([QOpt_Computes<>], traits)> {
  let arguments = (ins type:$input, QOpt_Indices:$axes, UnitAttr:$keep_dims);
  let results = (outs type:$result);
  let shapeRule = "inferReducedShape(*this, getKeepDims(), shapes)";
}
defvar QOpt_ReducedChannels =
  Quant_ChannelFlow<"ofReduction(getInput(), getAxes())">;
def QOpt_SumOp : QOpt_ReduceOp<"sum", "Sum",
  [Quant_MinMax<>, QOpt_ReducedChannels]>;
def QOpt_MeanOp : QOpt_ReduceOp<"mean", "Mean",
  [Quant_MinMax<>, QOpt_ReducedChannels]>;
def QOpt_ReduceProdOp : QOpt_ReduceOp<"reduce_prod", "Product">;
def QOpt_ReduceMaxOp : QOpt_ReduceOp<"reduce_max", "Largest value",
  [Quant_Propagate<"Kernel">, QOpt_ReducedChannels]>;
def QOpt_ReduceMinOp : QOpt_ReduceOp<"reduce_min", "Smallest value",
  [Quant_Propagate<"Kernel">]>;
def QOpt_ReduceAnyOp : QOpt_ReduceOp<"reduce_any", "Disjunction", [], QOpt_Bools>;
def QOpt_ReduceAllOp : QOpt_ReduceOp<"reduce_all", "Conjunction", [], QOpt_Bools>;

class QOpt_ArgOp<string mnemonic, string extreme>
    : QOpt_PureOp<mnemonic, "First position of the " # extreme # " value",
                  [Quant_MinMax<>]> {
  let arguments = (ins QOpt_Comparables:$input, QOpt_Indices:$axis);
  let results = (outs QOpt_Indices:$result);
  let shapeRule = "inferPositionShape(*this, shapes)";
}
def QOpt_ArgMaxOp : QOpt_ArgOp<"arg_max", "largest">;
def QOpt_ArgMinOp : QOpt_ArgOp<"arg_min", "smallest">;

def QOpt_CumsumOp : QOpt_PureOp<"cumsum", "Running sum along an axis",
                                [QOpt_Computes<>]> {
  let arguments = (ins QOpt_Biases:$input, QOpt_Indices:$axis,
                       UnitAttr:$exclusive, UnitAttr:$reverse);
  let results = (outs QOpt_Biases:$result);
}

def QOpt_TopKOp : QOpt_PureOp<"top_k", "Largest values along the last axis",
    [QOpt_Computes<>, Quant_Propagate<"Kernel">]> {
  let description = "In falling order; of equal values, the earlier comes first.";
  let arguments = (ins QOpt_Numbers:$input, QOpt_Indices:$k);
  let results = (outs QOpt_Numbers:$values, QOpt_Indices:$indices);
}

def QOpt_SegmentSumOp : QOpt_PureOp<"segment_sum",
    "Sum of the rows of each segment, given sorted ids", [QOpt_Computes<>]> {
  let arguments = (ins QOpt_Biases:$input, QOpt_Indices:$segment_ids);
  let results = (outs QOpt_Biases:$result);
}

class QOpt_UnsortedSegmentOp<string mnemonic, string brief>
    : QOpt_PureOp<"unsorted_segment_" # mnemonic,
                  brief # " of the slices of each segment", [QOpt_Computes<>]> {
  let description = [{
    Slices with a negative id are dropped. An empty segment holds the identity
    of the reduction; for a maximum or minimum, the extreme finite value.
  }];
  let arguments = (ins QOpt_Biases:$input, QOpt_Indices:$segment_ids,
                       QOpt_Indices:$num_segments);
  let results = (outs QOpt_Biases:$result);
  let shapeRule = "inferSegmentsShape(*this, shapes)";
}
def QOpt_UnsortedSegmentSumOp : QOpt_UnsortedSegmentOp<"sum", "Sum">;
def QOpt_UnsortedSegmentProdOp : QOpt_UnsortedSegmentOp<"prod", "Product">;
def QOpt_UnsortedSegmentMaxOp : QOpt_UnsortedSegmentOp<"max", "Maximum">;
def QOpt_UnsortedSegmentMinOp : QOpt_UnsortedSegmentOp<"min", "Minimum">;

def QOpt_ReduceWindowOp : QOpt_PureOp<"reduce_window",
    "Reduction of each unpadded window", [QOpt_Computes<[0, 1]>]> {
  let arguments = (ins QOpt_Comparables:$input, QOpt_Comparables:$init,
                       QOpt_Indices:$window, QOpt_Indices:$strides,
                       QOpt_Indices:$dilations, QOpt_CombinerAttr:$combiner);
  let results = (outs QOpt_Comparables:$result);
}

#endif // QOPT_DIALECT_QOPT_IR_MATHOPS_TD
