//===- NNOps.td - Layers of neural networks ----------------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_NNOPS_TD
#define QOPT_DIALECT_QOPT_IR_NNOPS_TD

include "qopt/Dialect/QOpt/IR/QOptBase.td"

//===----------------------------------------------------------------------===//
// Layers with weights
//===----------------------------------------------------------------------===//

// Quantized weights may meet a float input, and then stand for their real
// values. `asymmetric_inputs` only matters to TFLite's kernels for that case.
class QOpt_WeightedOp<string mnemonic, string brief, int input, int channelAxis,
                      int inputAxis, list<Trait> traits = []>
    : QOpt_PureOp<mnemonic, brief, !listconcat([
        QOpt_Computes<[input]>, Quant_MinMax<>, Quant_FusedActivation<>,
        Quant_Weighted<input, 1, !if(input, 3, 2), channelAxis, inputAxis>,
        Quant_NominalRange<-15, 15>], traits)> {
  let results = (outs QOpt_Reals:$result);
}

// Strides and dilations are in the order of the axes: depth, height, width.
class QOpt_ConvOptions<int rank> {
  dag value = (ins QOpt_SameOrValid:$padding, QOpt_Steps<rank>:$strides,
                   QOpt_Steps<rank>:$dilations, QOpt_Fused:$activation);
}
defvar QOpt_LayerOperands = (ins QOpt_Reals:$input, QOpt_Weights:$weights,
                                 Optional<QOpt_Biases>:$bias);

def QOpt_Conv2DOp : QOpt_WeightedOp<"conv_2d", "2-D convolution", 0, 0, 3,
                                    [Quant_Window<>]> {
  let description = [{
    The input is `[N, H, W, C]` and the weights are `[O, KH, KW, C / groups]`.
    `same` padding gives `ceil(H / stride)` rows, and puts an odd cell at the end.
  }];
  let arguments = !con(QOpt_LayerOperands, QOpt_ConvOptions<2>.value);
}

def QOpt_DepthwiseConv2DOp : QOpt_WeightedOp<"depthwise_conv_2d",
    "2-D convolution of each channel alone", 0, 3, -1, [Quant_Window<>]> {
  let description = [{
    The weights are `[1, KH, KW, C * multiplier]`, and result channel `o` reads
    input channel `o / multiplier`.
  }];
  let arguments = !con(QOpt_LayerOperands, QOpt_ConvOptions<2>.value);
}

def QOpt_TransposeConvOp : QOpt_WeightedOp<"transpose_conv",
    "Transposed 2-D convolution", 2, 0, 3, [Quant_Window<"1", "true">]> {
  let description = [{
    The weights are `[O, KH, KW, C]`. Input row `y` adds to the result's row
    `y * stride + ky - pad`, where `pad` is what a convolution of the result
    would have. The batch is the input's, whatever `output_shape` says.
  }];
  let arguments = (ins QOpt_Indices:$output_shape, QOpt_Weights:$weights,
                       QOpt_Reals:$input, Optional<QOpt_Biases>:$bias,
                       QOpt_SameOrValid:$padding, QOpt_Steps<2>:$strides,
                       QOpt_Fused:$activation);
}

def QOpt_FullyConnectedOp : QOpt_WeightedOp<"fully_connected",
    "Product with a matrix of weights", 0, 0, 1> {
  let description = [{
    The weights are `[O, C]`, and the input is read as rows of `C` elements. The
    result is `[rows, O]`, or with `keep_num_dims` has the input's leading axes.
  }];
  let arguments = !con(QOpt_LayerOperands,
    (ins QOpt_Fused:$activation, UnitAttr:$keep_num_dims,
         UnitAttr:$asymmetric_inputs));
}

def QOpt_Conv3DOp : QOpt_PureOp<"conv_3d", "3-D convolution",
                                [Quant_FusedActivation<>]> {
  let description = "The input is `[N, D, H, W, C]`, the weights `[KD, KH, KW, C, O]`.";
  let arguments = !con((ins QOpt_Floats:$input, QOpt_Floats:$weights,
                            Optional<QOpt_Floats>:$bias),
                       QOpt_ConvOptions<3>.value);
  let results = (outs QOpt_Floats:$result);
}

def QOpt_Conv3DTransposeOp : QOpt_PureOp<"conv_3d_transpose",
    "Transposed 3-D convolution", [Quant_FusedActivation<>]> {
  let description = "The input is `[N, D, H, W, C]`, the weights `[KD, KH, KW, O, C]`.";
  let arguments = !con((ins QOpt_Indices:$output_shape, QOpt_Floats:$weights,
                            QOpt_Floats:$input, Optional<QOpt_Floats>:$bias),
                       QOpt_ConvOptions<3>.value);
  let results = (outs QOpt_Floats:$result);
}

def QOpt_BatchMatMulOp : QOpt_PureOp<"batch_matmul",
    "Products of matrices", [QOpt_Computes<>, Quant_MinMax<>]> {
  let description = [{
    The leading axes are broadcast. `adj_x` and `adj_y` swap the last two axes
    of an operand.
  }];
  let arguments = (ins QOpt_Reals:$lhs, QOpt_Weights:$rhs, UnitAttr:$adj_x,
                       UnitAttr:$adj_y, UnitAttr:$asymmetric_inputs);
  let results = (outs QOpt_Reals:$result);
}

//===----------------------------------------------------------------------===//
// Pools and resizes
//===----------------------------------------------------------------------===//

class QOpt_PoolOp<string mnemonic, string brief, list<Trait> traits = []>
    : QOpt_PureOp<mnemonic, brief # " of each window",
        !listconcat([QOpt_Moves<>, Quant_FusedActivation<>], traits)> {
  let description = "The input is `[N, H, W, C]`. Cells outside it do not count.";
  let arguments = (ins QOpt_Reals:$input, QOpt_Window<2>:$window,
                       QOpt_SameOrValid:$padding, QOpt_Steps<2>:$strides,
                       QOpt_Fused:$activation);
  let results = (outs QOpt_Reals:$result);
  let shapeRule =
    "inferPoolShape(*this, getWindow(), getPadding(), getStrides(), shapes)";
}
def QOpt_AveragePool2DOp : QOpt_PoolOp<"average_pool_2d", "Mean",
  [Quant_Propagate<"Kernel">, Quant_KeepsChannels, AveragingOpInterface]>;
def QOpt_MaxPool2DOp : QOpt_PoolOp<"max_pool_2d", "Maximum",
  [Quant_Propagate<"MaxPool">, Quant_KeepsChannels]>;
def QOpt_L2Pool2DOp : QOpt_PoolOp<"l2_pool_2d", "Root mean square">;

class QOpt_ResizeOp<string mnemonic, string brief, list<Trait> traits = []>
    : QOpt_PureOp<mnemonic, brief, !listconcat(
        [QOpt_Moves<>, Quant_Propagate<"Kernel">, Quant_KeepsChannels], traits)> {
  let description = "The input is `[N, H, W, C]`, and `size` is the new `H` and `W`.";
  let arguments = (ins QOpt_Numbers:$input, QOpt_Indices:$size,
                       UnitAttr:$align_corners, UnitAttr:$half_pixel_centers);
  let results = (outs QOpt_Numbers:$result);
  let shapeRule = "inferResizedShape(*this, shapes)";
}
def QOpt_ResizeBilinearOp : QOpt_ResizeOp<"resize_bilinear",
  "Resize by linear interpolation", [AveragingOpInterface]>;
def QOpt_ResizeNearestNeighborOp : QOpt_ResizeOp<"resize_nearest_neighbor",
  "Resize by repeating or dropping pixels">;

//===----------------------------------------------------------------------===//
// Normalizations
//===----------------------------------------------------------------------===//

class QOpt_NormalizeOp<string mnemonic, string brief, list<Trait> traits,
                       dag rest = (ins)>
    : QOpt_PureOp<mnemonic, brief, !listconcat([QOpt_Computes<>], traits)> {
  let arguments = !con((ins QOpt_Reals:$input), rest);
  let results = (outs QOpt_Reals:$result);
  let shapeRule = "inferNormalizedShape(*this, shapes)";
}

def QOpt_SoftmaxOp : QOpt_NormalizeOp<"softmax",
  "Softmax of `beta * x` along the last axis",
  [Quant_Predefined<"Softmax">,
   Quant_RelevantDomain<"getLeastLogit(*this, getBeta())">],
  (ins QOpt_Float<"1.0f">:$beta)>;
def QOpt_LogSoftmaxOp : QOpt_NormalizeOp<"log_softmax",
  "Logarithm of the softmax along the last axis",
  [Quant_Predefined<"LogSoftmax">]>;
def QOpt_L2NormalizationOp : QOpt_NormalizeOp<"l2_normalization",
    "Unit vectors along the last axis",
    [Quant_Predefined<"L2Normalize">, Quant_Magnifies<>]> {
  let description = "Each element is `x / max(sqrt(sum(x * x)), 1e-6)`.";
}
def QOpt_LocalResponseNormalizationOp : QOpt_NormalizeOp<
    "local_response_normalization", "Normalization by nearby channels", [],
    (ins ConfinedAttr<QOpt_IntAttr, [IntNonNegative]>:$radius,
         QOpt_FloatAttr:$bias, QOpt_FloatAttr:$alpha, QOpt_FloatAttr:$beta)> {
  let description = [{
    Each element is `x * pow(bias + alpha * sum(x * x), -beta)`, with the sum
    over the channels at most `radius` away.
  }];
}
def QOpt_InstanceNormOp : QOpt_NormalizeOp<"instance_norm",
    "Normalization of each channel of each image",
    [Quant_MinMax<>, Quant_ChannelParameters<>, Quant_FusedActivation<>,
     Quant_Magnifies<>],
    (ins QOpt_Weights:$gamma, QOpt_Weights:$beta, QOpt_FloatAttr:$epsilon,
         QOpt_Fused:$activation)> {
  let description = [{
    Each element is `(x - mean) / sqrt(variance + epsilon) * gamma + beta`. The
    input is `[N, H, W, C]`, or `[N, C, L]`; `gamma` and `beta` hold one value
    for each channel, or one for all. Only Circle has this op.
  }];
  let shapeRule = "";
}
def QOpt_RmsNormOp : QOpt_NormalizeOp<"rms_norm",
    "Normalization by the root mean square of the last axis",
    [Quant_MinMax<>, Quant_ChannelParameters<>, Quant_Magnifies<>],
    (ins QOpt_Weights:$gamma, QOpt_FloatAttr:$epsilon)> {
  let description = [{
    Each element is `x / sqrt(mean(x * x) + epsilon) * gamma`, where `gamma`
    holds one value for each channel, or one for all. Only Circle has this op.
  }];
  let shapeRule = "";
}

//===----------------------------------------------------------------------===//
// Signals and detection
//===----------------------------------------------------------------------===//

def QOpt_Rfft2DOp : QOpt_PureOp<"rfft_2d",
    "Fourier transform of the last two axes of real data"> {
  let description = [{
    Those axes are first cut or padded with zeros to `fft_length`, two powers of
    two `[H, W]`. The result ends in `[H, W / 2 + 1]`.
  }];
  let arguments = (ins QOpt_Floats:$input, QOpt_Indices:$fft_length);
  let results = (outs QOpt_Complexes:$result);
}

def QOpt_DetectionPostProcessOp : QOpt_PureOp<"detection_postprocess",
    "Decode the boxes of a single-shot detector, and suppress overlaps",
    [DecisionOpInterface]> {
  let description = [{
    TFLite's custom operator `TFLite_Detection_PostProcess`. The operands are
    `[1, anchors, 4 or more]`, `[1, anchors, num_classes]` (with one more, first
    class for the background, or without) and `[anchors, 4]`. With
    `D = max_detections * max_classes_per_detection`, the results are
    `[1, D, 4]`, `[1, D]`, `[1, D]` and `[1]`.
  }];
  let arguments = (ins QOpt_Reals:$box_encodings, QOpt_Reals:$class_scores,
    QOpt_Reals:$anchors, QOpt_Positive:$max_detections,
    QOpt_Positive:$max_classes_per_detection, QOpt_Positive:$num_classes,
    QOpt_FloatAttr:$nms_score_threshold, QOpt_FloatAttr:$nms_iou_threshold,
    QOpt_FloatAttr:$y_scale, QOpt_FloatAttr:$x_scale, QOpt_FloatAttr:$h_scale,
    QOpt_FloatAttr:$w_scale, QOpt_Int<100>:$detections_per_class,
    UnitAttr:$use_regular_nms);
  let results = (outs QOpt_Floats:$boxes, QOpt_Floats:$classes,
                      QOpt_Floats:$scores, QOpt_Floats:$count);
}

defvar QOpt_SuppressionOperands = (ins QOpt_Floats:$boxes, QOpt_Floats:$scores,
  QOpt_Indices:$max_output_size, QOpt_Floats:$iou_threshold,
  QOpt_Floats:$score_threshold);

let description = [{
    `boxes` is `[N, 4]` and `scores` is `[N]`; the other operands are scalars.
    The results have `max_output_size` entries, which are zero after `count`.
  }], shapeRule = "inferSuppressionShapes(*this, shapes)" in {
def QOpt_NonMaxSuppressionV4Op : QOpt_PureOp<"non_max_suppression_v4",
    "Greedy choice of boxes that overlap little"> {
  let arguments = QOpt_SuppressionOperands;
  let results = (outs QOpt_Indices:$indices, QOpt_Indices:$count);
}
def QOpt_NonMaxSuppressionV5Op : QOpt_PureOp<"non_max_suppression_v5",
    "Greedy choice of boxes, whose scores decay with their overlap",
    [DecisionOpInterface]> {
  let arguments = !con(QOpt_SuppressionOperands, (ins QOpt_Floats:$sigma));
  let results = (outs QOpt_Indices:$indices, QOpt_Floats:$selected_scores,
                      QOpt_Indices:$count);
}
}

#endif // QOPT_DIALECT_QOPT_IR_NNOPS_TD
