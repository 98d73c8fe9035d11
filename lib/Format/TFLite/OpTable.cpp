//===- OpTable.cpp - Builtin operators, for import and export -------------===//

#include "OpTable.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Format/TFLite/TFLite.h"
#include "qopt/Quantizer/Runtime.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

static std::vector<Builtin> makeBuiltins() {
  using K = FieldKind;
  // A field whose attribute has its name, unless another is given.
  auto of = [](K kind) {
    return [=](StringRef name, StringRef attribute = "") {
      return Field{name, kind, attribute.empty() ? name : attribute};
    };
  };
  auto flag = of(K::Flag), integer = of(K::Int), real = of(K::Float);
  auto stride = [](StringRef name, unsigned axis) {
    return Field{name, K::Element, "strides", axis};
  };
  auto dilation = [](StringRef name, unsigned axis) {
    return Field{name, K::Element, "dilations", axis, 1};
  };
  auto unused = [](StringRef name) { return Field{name, K::Unused}; };

  Field activation = {"fused_activation_function", K::Activation, "activation"};
  Field padding = {"padding", K::Padding, "padding"};
  Field strideW = stride("stride_w", 1), strideH = stride("stride_h", 0);
  Field dilationW = dilation("dilation_w_factor", 1);
  Field dilationH = dilation("dilation_h_factor", 0);
  Field biasType = {"quantized_bias_type", K::BiasType};
  Field asymmetric = flag("asymmetric_quantize_inputs", "asymmetric_inputs");
  Field potScale = {"pot_scale_int16", K::Flag, "pot_scale", 0, 1};
  Field cellClip = real("cell_clip"), axis = integer("axis");
  Field projectionClip = real("proj_clip", "projection_clip");
  Field corners = flag("align_corners"), centers = flag("half_pixel_centers");
  Field splits = {"num_splits", K::NumResults};
  Field outputType = {"output_type", K::ResultType};

  // clang-format off
  Options pool = {"Pool2DOptions", 5, {padding, strideW, strideH,
      {"filter_width", K::Element, "window", 1}, {"filter_height", K::Element, "window", 0}, activation}};
  Options conv3D = {"Conv3DOptions", 106, {padding, stride("stride_d", 0), stride("stride_w", 2),
      stride("stride_h", 1), activation, dilation("dilation_d_factor", 0),
      dilation("dilation_w_factor", 2), dilation("dilation_h_factor", 1)}};
  Options reducer = {"ReducerOptions", 27, {flag("keep_dims")}};
  Options extreme = {"MaximumMinimumOptions", 39};

  return {
    {"RMS_NORM", -6, "rms_norm", {"RmsNormOptions", 250, {real("epsilon")}}},
    {"INSTANCE_NORM", -2, "instance_norm", {"InstanceNormOptions", 254, {real("epsilon"), activation}}},
    {"ADD", 0, "add", {"AddOptions", 11, {activation, potScale}}, {2, 3}},
    {"AVERAGE_POOL_2D", 1, "average_pool_2d", pool, {2, 3}},
    {"CONCATENATION", 2, "concatenation", {"ConcatenationOptions", 10, {axis, activation}}, {2, 3}},
    {"CONV_2D", 3, "conv_2d", {"Conv2DOptions", 1,
        {padding, strideW, strideH, activation, dilationW, dilationH, biasType}}, {3, 4}},
    {"DEPTHWISE_CONV_2D", 4, "depthwise_conv_2d", {"DepthwiseConv2DOptions", 2, {padding, strideW,
        strideH, {"depth_multiplier", K::DepthMultiplier}, activation, dilationW, dilationH}}, {3, 5}},
    {"DEPTH_TO_SPACE", 5, "depth_to_space", {"DepthToSpaceOptions", 94, {integer("block_size")}}},
    {"DEQUANTIZE", Dequantize, "dequantize", {"DequantizeOptions", 38}, {2, 3}},
    {"EMBEDDING_LOOKUP", 7, "embedding_lookup", {}, {3, 1}},
    {"FLOOR", 8, "floor"},
    {"FULLY_CONNECTED", 9, "fully_connected", {"FullyConnectedOptions", 8, {activation,
        {"weights_format", K::MustBeZero}, flag("keep_num_dims"), asymmetric, biasType}}, {4, 7}},
    {"L2_NORMALIZATION", 11, "l2_normalization", {"L2NormOptions", 12,
        {{"fused_activation_function", K::MustBeZero}}}, {2, 1}},
    {"L2_POOL_2D", 12, "l2_pool_2d", pool},
    {"LOCAL_RESPONSE_NORMALIZATION", 13, "local_response_normalization",
        {"LocalResponseNormalizationOptions", 13, {integer("radius"), real("bias"), real("alpha"), real("beta")}}},
    {"LOGISTIC", 14, "logistic", {}, {2, 3}},
    {"LSTM", Lstm, "lstm", {"LSTMOptions", 14,
        {activation, cellClip, projectionClip, {"kernel_type", K::MustBeZero}, asymmetric}}},
    {"MAX_POOL_2D", 17, "max_pool_2d", pool, {2, 3}},
    {"MUL", 18, "mul", {"MulOptions", 21, {activation}}, {2, 4}},
    {"RELU", 19, "relu", {}, {2, 3}},
    {"RELU_N1_TO_1", 20, "relu_n1_to_1"},
    {"RELU6", 21, "relu6", {}, {2, 3}},
    {"RESHAPE", Reshape, "reshape", {"ReshapeOptions", 17, {unused("new_shape")}}},
    {"RESIZE_BILINEAR", 23, "resize_bilinear", {"ResizeBilinearOptions", 15,
        {unused(""), unused(""), corners, centers}}, {2, 4}},
    {"RNN", Rnn, "rnn", {"RNNOptions", 7, {activation, asymmetric}}},
    {"SOFTMAX", 25, "softmax", {"SoftmaxOptions", 9, {real("beta")}}, {2, 3}},
    {"SPACE_TO_DEPTH", 26, "space_to_depth", {"SpaceToDepthOptions", 19, {integer("block_size")}}, {2, 1}},
    {"SVDF", 27, "svdf", {"SVDFOptions", 6, {integer("rank"), activation, asymmetric}}, {3, 1}},
    {"TANH", 28, "tanh", {}, {2, 3}},
    {"CUSTOM", Custom, "custom"},
    {"PAD", 34, "pad", {"PadOptions", 22}, {2, 3}},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", SequenceRnn, "rnn", {"SequenceRNNOptions", 31,
        {flag("time_major"), activation, asymmetric}}},
    {"GATHER", 36, "gather", {"GatherOptions", 23, {axis, integer("batch_dims")}}, {2, 4}},
    {"BATCH_TO_SPACE_ND", 37, "batch_to_space_nd", {"BatchToSpaceNDOptions", 24}, {2, 4}},
    {"SPACE_TO_BATCH_ND", 38, "space_to_batch_nd", {"SpaceToBatchNDOptions", 25}, {2, 4}},
    {"TRANSPOSE", 39, "transpose", {"TransposeOptions", 26}, {2, 5}},
    {"MEAN", 40, "mean", reducer, {2, 3}},
    {"SUB", 41, "sub", {"SubOptions", 28, {activation, potScale}}, {2, 5}},
    {"DIV", 42, "div", {"DivOptions", 29, {activation}}},
    {"SQUEEZE", 43, "squeeze", {"SqueezeOptions", 30, {{"squeeze_dims", K::IntList, "axes"}}}},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", SequenceLstm, "lstm", {"UnidirectionalSequenceLSTMOptions", 71,
        {activation, cellClip, projectionClip, flag("time_major"), asymmetric,
         flag("diagonal_recurrent_tensors", "diagonal_recurrent")}}},
    {"STRIDED_SLICE", 45, "strided_slice", {"StridedSliceOptions", 32, {integer("begin_mask"),
        integer("end_mask"), integer("ellipsis_mask"), integer("new_axis_mask"),
        integer("shrink_axis_mask"), flag("offset")}}, {2, 1}},
    {"BIDIRECTIONAL_SEQUENCE_RNN", BidirectionalRnn, "", {"BidirectionalSequenceRNNOptions", 70,
        {flag("time_major"), activation, flag("merge_outputs"), asymmetric}}},
    {"EXP", 47, "exp", {"ExpOptions", 33}, {2, 2}},
    {"TOPK_V2", 48, "top_k", {"TopKV2Options", 34}, {2, 3}},
    {"SPLIT", 49, "split", {"SplitOptions", 35, {splits}}, {2, 4}},
    {"LOG_SOFTMAX", 50, "log_softmax", {"LogSoftmaxOptions", 36}, {2, 1}},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", BidirectionalLstm, "", {"BidirectionalSequenceLSTMOptions", 69,
        {activation, cellClip, projectionClip, flag("merge_outputs"),
         {"time_major", K::Flag, "time_major", 0, 1}, asymmetric}}},
    {"CAST", 53, "cast", {"CastOptions", 37, {{"in_data_type", K::InputType}, {"out_data_type", K::ResultType}}}},
    {"PRELU", 54, "prelu"},
    {"MAXIMUM", 55, "maximum", extreme, {2, 4}},
    {"ARG_MAX", 56, "arg_max", {"ArgMaxOptions", 40, {outputType}}, {2, 1}},
    {"MINIMUM", 57, "minimum", extreme, {2, 4}},
    {"LESS", 58, "less", {"LessOptions", 41}, {2, 1}},
    {"NEG", 59, "neg", {"NegOptions", 42}},
    {"PADV2", 60, "pad_v2", {"PadV2Options", 43}, {2, 3}},
    {"GREATER", 61, "greater", {"GreaterOptions", 44}, {2, 1}},
    {"GREATER_EQUAL", 62, "greater_equal", {"GreaterEqualOptions", 45}, {2, 1}},
    {"LESS_EQUAL", 63, "less_equal", {"LessEqualOptions", 46}, {2, 1}},
    {"SELECT", Select, "select", {"SelectOptions", 47}, {2, 1}},
    {"SLICE", 65, "slice", {"SliceOptions", 48}, {2, 4}},
    {"SIN", 66, "sin"},
    {"TRANSPOSE_CONV", 67, "transpose_conv", {"TransposeConvOptions", 49,
        {padding, strideW, strideH, activation, biasType}}, {2, 3}},
    {"SPARSE_TO_DENSE", 68, "sparse_to_dense", {"SparseToDenseOptions", 50}},
    {"TILE", 69, "tile", {"TileOptions", 51}},
    {"EXPAND_DIMS", 70, "expand_dims", {"ExpandDimsOptions", 52}},
    {"EQUAL", 71, "equal", {"EqualOptions", 53}, {2, 1}},
    {"NOT_EQUAL", 72, "not_equal", {"NotEqualOptions", 54}, {2, 1}},
    {"LOG", 73, "log", {}, {2, 2}},
    {"SUM", 74, "sum", reducer, {2, 1}},
    {"SQRT", 75, "sqrt"},
    {"RSQRT", 76, "rsqrt", {}, {2, 3}},
    {"SHAPE", 77, "shape", {"ShapeOptions", 55, {{"out_type", K::ResultType}}}},
    {"POW", 78, "pow", {"PowOptions", 56}},
    {"ARG_MIN", 79, "arg_min", {"ArgMinOptions", 57, {outputType}}, {2, 1}},
    {"FAKE_QUANT", 80, "fake_quant", {"FakeQuantOptions", 58,
        {real("min"), real("max"), integer("num_bits"), flag("narrow_range")}}},
    {"REDUCE_PROD", 81, "reduce_prod", reducer, {2, 2}},
    {"REDUCE_MAX", 82, "reduce_max", reducer, {2, 3}},
    {"PACK", 83, "pack", {"PackOptions", 59, {{"values_count", K::NumOperands}, axis}}, {2, 3}},
    {"LOGICAL_OR", 84, "logical_or", {"LogicalOrOptions", 60}},
    {"ONE_HOT", 85, "one_hot", {"OneHotOptions", 61, {axis}}},
    {"LOGICAL_AND", 86, "logical_and", {"LogicalAndOptions", 62}},
    {"LOGICAL_NOT", 87, "logical_not", {"LogicalNotOptions", 63}},
    {"UNPACK", 88, "unpack", {"UnpackOptions", 64, {{"num", K::NumResults}, axis}}, {2, 4}},
    {"REDUCE_MIN", 89, "reduce_min", reducer, {2, 3}},
    {"FLOOR_DIV", 90, "floor_div", {"FloorDivOptions", 65}},
    {"REDUCE_ANY", 91, "reduce_any", reducer},
    {"SQUARE", 92, "square", {"SquareOptions", 66}},
    {"ZEROS_LIKE", 93, "zeros_like", {"ZerosLikeOptions", 67}},
    {"FILL", 94, "fill", {"FillOptions", 68}, {3, 3}},
    {"FLOOR_MOD", 95, "floor_mod", {"FloorModOptions", 72}},
    {"RANGE", 96, "range", {"RangeOptions", 73}},
    {"RESIZE_NEAREST_NEIGHBOR", 97, "resize_nearest_neighbor",
        {"ResizeNearestNeighborOptions", 74, {corners, centers}}, {2, 4}},
    {"LEAKY_RELU", 98, "leaky_relu", {"LeakyReluOptions", 75, {real("alpha")}}, {1, 2}},
    {"SQUARED_DIFFERENCE", 99, "squared_difference", {"SquaredDifferenceOptions", 76}, {2, 1}},
    {"MIRROR_PAD", 100, "mirror_pad", {"MirrorPadOptions", 77, {{"mode", K::MirrorMode, "mode"}}}, {2, 3}},
    {"ABS", 101, "abs", {"AbsOptions", 78}, {2, 3}},
    {"SPLIT_V", 102, "split_v", {"SplitVOptions", 79, {splits}}, {2, 1}},
    {"CEIL", 104, "ceil"},
    {"REVERSE_V2", 105, "reverse", {"ReverseV2Options", 81}},
    {"ADD_N", 106, "add_n", {"AddNOptions", 82}},
    {"GATHER_ND", 107, "gather_nd", {"GatherNdOptions", 83}, {1, 3}},
    {"COS", 108, "cos", {"CosOptions", 84}},
    {"WHERE", Where, "", {"WhereOptions", 85}},
    {"RANK", 110, "rank", {"RankOptions", 86}},
    {"ELU", 111, "elu"},
    {"REVERSE_SEQUENCE", 112, "reverse_sequence", {"ReverseSequenceOptions", 87,
        {integer("seq_dim"), integer("batch_dim")}}},
    {"MATRIX_DIAG", 113, "matrix_diag", {"MatrixDiagOptions", 88}},
    {"QUANTIZE", 114, "quantize", {"QuantizeOptions", 89}, {1, 2}},
    {"MATRIX_SET_DIAG", 115, "matrix_set_diag", {"MatrixSetDiagOptions", 90}},
    {"ROUND", 116, "round"},
    {"HARD_SWISH", 117, "hard_swish", {"HardSwishOptions", 91}},
    {"IF", If, "if", {"IfOptions", 92, {integer("then_subgraph_index"), integer("else_subgraph_index")}}},
    {"WHILE", While, "while", {"WhileOptions", 93, {integer("cond_subgraph_index"), integer("body_subgraph_index")}}},
    {"NON_MAX_SUPPRESSION_V4", 120, "non_max_suppression_v4", {"NonMaxSuppressionV4Options", 95}},
    {"NON_MAX_SUPPRESSION_V5", 121, "non_max_suppression_v5", {"NonMaxSuppressionV5Options", 96}},
    {"SCATTER_ND", 122, "scatter_nd", {"ScatterNdOptions", 97}},
    {"SELECT_V2", SelectV2, "select", {"SelectV2Options", 98}},
    {"DENSIFY", Densify, ""},
    {"SEGMENT_SUM", 125, "segment_sum", {"SegmentSumOptions", 100}},
    {"BATCH_MATMUL", 126, "batch_matmul", {"BatchMatMulOptions", 101, {flag("adj_x"), flag("adj_y"), asymmetric}}, {2, 3}},
    {"CUMSUM", 128, "cumsum", {"CumsumOptions", 102, {flag("exclusive"), flag("reverse")}}},
    {"CALL_ONCE", CallOnce, "call_once", {"CallOnceOptions", 103, {integer("init_subgraph_index")}}},
    {"BROADCAST_TO", 130, "broadcast_to", {"BroadcastToOptions", 104}, {3, 3}},
    {"RFFT2D", 131, "rfft_2d", {"Rfft2dOptions", 105}},
    {"CONV_3D", 132, "conv_3d", conv3D},
    {"IMAG", 133, "imag"},
    {"REAL", 134, "real"},
    {"COMPLEX_ABS", 135, "complex_abs"},
    {"REDUCE_ALL", 140, "reduce_all", reducer},
    {"CONV_3D_TRANSPOSE", 141, "conv_3d_transpose", conv3D},
    {"VAR_HANDLE", VarHandle, "variable", {"VarHandleOptions", 111,
        {{"container", K::Text, "container"}, {"shared_name", K::Text, "shared_name"}}}},
    {"READ_VARIABLE", ReadVariable, "read_variable", {"ReadVariableOptions", 112}},
    {"ASSIGN_VARIABLE", AssignVariable, "assign_variable", {"AssignVariableOptions", 113}},
    {"BROADCAST_ARGS", 145, "broadcast_args"},
    {"BUCKETIZE", 147, "bucketize", {"BucketizeOptions", 115, {{"boundaries", K::FloatList, "boundaries"}}}},
    {"GELU", 150, "gelu", {"GeluOptions", 116, {flag("approximate")}}, {2, 1}},
    {"DYNAMIC_UPDATE_SLICE", 151, "dynamic_update_slice", {"DynamicUpdateSliceOptions", 117}},
    {"RELU_0_TO_1", 152, "relu_0_to_1"},
    {"UNSORTED_SEGMENT_PROD", 153, "unsorted_segment_prod", {"UnsortedSegmentProdOptions", 118}},
    {"UNSORTED_SEGMENT_MAX", 154, "unsorted_segment_max", {"UnsortedSegmentMaxOptions", 119}},
    {"UNSORTED_SEGMENT_SUM", 155, "unsorted_segment_sum", {"UnsortedSegmentSumOptions", 121}},
    {"ATAN2", 156, "atan2", {"ATan2Options", 122}},
    {"UNSORTED_SEGMENT_MIN", 157, "unsorted_segment_min", {"UnsortedSegmentMinOptions", 120}},
    {"SIGN", 158, "sign", {"SignOptions", 123}},
    {"BITCAST", 159, "bitcast", {"BitcastOptions", 124}},
    {"BITWISE_XOR", 160, "bitwise_xor", {"BitwiseXorOptions", 125}},
    {"RIGHT_SHIFT", 161, "right_shift", {"RightShiftOptions", 126}},
    {"DILATE", 203, "dilate", {"DilateOptions", 18, {}, true}},
    {"REDUCE_WINDOW", 205, "reduce_window", {"ReduceWindowOptions", 20,
        {{"reduce_function", K::Combiner, "combiner"}}, true}},
    {"STABLEHLO_COMPOSITE", Composite, "", {"StableHLOCompositeOptions", 21,
        {unused("name"), integer("decomposition_subgraph_index")}, true}},
  };
  // clang-format on
}

/// The builtins whose result shapes depend on data, or that work on strings,
/// tables or random numbers, and those of Circle's that have no op.
static constexpr std::pair<int32_t, StringLiteral> kUnsupported[] = {
    {-9, "ATTENTION"},
    {-8, "RUN_MODEL"},
    {-7, "ROPE"},
    {-5, "GRU"},
    {-4, "BCQ_GATHER"},
    {-3, "BCQ_FULLY_CONNECTED"},
    {10, "HASHTABLE_LOOKUP"},
    {15, "LSH_PROJECTION"},
    {29, "CONCAT_EMBEDDINGS"},
    {30, "SKIP_GRAM"},
    {31, "CALL"},
    {33, "EMBEDDING_LOOKUP_SPARSE"},
    {51, "DELEGATE"},
    {103, "UNIQUE"},
    {136, "HASHTABLE"},
    {137, "HASHTABLE_FIND"},
    {138, "HASHTABLE_IMPORT"},
    {139, "HASHTABLE_SIZE"},
    {146, "RANDOM_STANDARD_NORMAL"},
    {148, "RANDOM_UNIFORM"},
    {149, "MULTINOMIAL"},
};

ArrayRef<Builtin> tflite::getBuiltins() {
  static const std::vector<Builtin> builtins = makeBuiltins();
  return builtins;
}

const Builtin *tflite::findBuiltin(int32_t code) {
  const Builtin *found =
      std::ranges::lower_bound(getBuiltins().begin(), getBuiltins().end(), code,
                               std::less(), &Builtin::code);
  return found != getBuiltins().end() && found->code == code ? found : nullptr;
}

const Builtin *tflite::findBuiltin(Operation *op) {
  if (!isa_and_present<QOptDialect>(op->getDialect()))
    return nullptr;
  StringRef mnemonic = op->getName().stripDialect();
  if (isa<LstmOp, RnnOp>(op)) {
    bool isSequence = getShape(op->getOperand(0)).size() == 3;
    if (isa<LstmOp>(op))
      return findBuiltin(isSequence ? SequenceLstm : Lstm);
    return findBuiltin(isSequence ? SequenceRnn : Rnn);
  }
  // TFLite Micro has only this one, which can do all that the other can.
  if (mnemonic == "select")
    return findBuiltin(SelectV2);
  if (mnemonic == "detection_postprocess")
    return findBuiltin(Custom);

  static const llvm::StringMap<const Builtin *> byMnemonic = [] {
    llvm::StringMap<const Builtin *> map;
    for (const Builtin &builtin : getBuiltins())
      map[builtin.op] = &builtin;
    return map;
  }();
  return byMnemonic.lookup(mnemonic);
}

std::string tflite::describeCode(int32_t code) {
  if (const Builtin *builtin = findBuiltin(code))
    return builtin->name.str();
  for (auto [unsupported, name] : kUnsupported)
    if (unsupported == code)
      return name.str();
  bool isStableHlo = code >= 162 && code <= 209;
  return (isStableHlo ? "StableHLO builtin " : "builtin ") +
         std::to_string(code);
}

SmallVector<Value, 2> tflite::getStateOperands(Operation *op) {
  using Values = SmallVector<Value, 2>;
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case([](LstmOp lstm) {
        return Values{lstm.getOutputState(), lstm.getCellState()};
      })
      .Case<RnnOp, SvdfOp>([](auto layer) { return Values{layer.getState()}; })
      .Default(Values());
}

StringRef qopt::getBuiltinName(Operation *op) {
  if (auto custom = dyn_cast<CustomOp>(op))
    return custom.getCode();
  const Builtin *builtin = findBuiltin(op);
  if (!builtin)
    return op->getName().getStringRef();
  return builtin->code == Custom ? kDetectionCode : builtin->name;
}

/// Adds to `row` how the op named `mnemonic` quantizes.
static void describeRule(MLIRContext *context, StringRef mnemonic,
                         llvm::json::Object &row) {
  static constexpr StringLiteral kKinds[] = {
      "its range", "a predefined value", "an integer scale", "its operands"};
  if (mnemonic.empty())
    return;
  OwningOpRef<Operation *> op = Operation::create(
      OperationState(UnknownLoc::get(context), ("qopt." + mnemonic).str()));
  auto quantizable = dyn_cast<QParamOpInterface>(*op);
  if (!quantizable)
    return;
  QParamRule rule = quantizable.getQParamRule();
  llvm::json::Array kernels;
  for (auto [type, name] : {std::pair(KernelTypes::UInt8, "uint8"),
                            {KernelTypes::Int8, "int8"},
                            {KernelTypes::Int16, "int16"}})
    if (getRuntimes().front().hasKernel(*op, type))
      kernels.push_back(name);
  row["rule"] = kKinds[llvm::to_underlying(rule.kind)];
  row["kernels"] = std::move(kernels);
}

llvm::json::Array qopt::describeBuiltins(MLIRContext *context) {
  context->loadDialect<QOptDialect>();
  llvm::json::Array rows;
  for (const Builtin &builtin : getBuiltins()) {
    llvm::json::Array fields;
    for (const Field &field : builtin.options.fields)
      fields.push_back(llvm::json::Object{{"name", field.name},
                                          {"default", field.defaultValue}});
    rows.push_back(llvm::json::Object{
        {"name", builtin.name},
        {"code", builtin.code},
        {"op", builtin.op},
        {"options", builtin.options.name},
        {"union",
         builtin.options.inSecondUnion ? "BuiltinOptions2" : "BuiltinOptions"},
        {"tag", builtin.options.tag},
        {"fields", std::move(fields)},
        {"versions", {builtin.versions.int8, builtin.versions.int16}}});
    describeRule(context, builtin.op, *rows.back().getAsObject());
  }
  for (auto [code, name] : kUnsupported)
    rows.push_back(llvm::json::Object{{"name", name}, {"code", code}});
  return rows;
}
