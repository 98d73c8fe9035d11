//===- MovementOps.td - Shapes and data movement -----------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_TD
#define QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_TD

include "qopt/Dialect/QOpt/IR/QOptBase.td"

// An op whose result holds elements of its first operand. `tie` is the
// `TieKind` under which they share a qparam.
class QOpt_MoveOp<string mnemonic, string brief, dag rest, string tie = "Kernel",
                  list<int> data = [0], list<Trait> traits = []>
    : QOpt_PureOp<mnemonic, brief, !listconcat(
        [QOpt_Moves<data>, Quant_Propagate<tie>], traits)> {
  let arguments = !con((ins QOpt_Data:$input), rest);
  let results = (outs QOpt_Data:$result);
}

// One that leaves the channels in place if it keeps their number.
class QOpt_RegroupOp<string mnemonic, string brief, dag rest,
                     string tie = "Kernel">
    : QOpt_MoveOp<mnemonic, brief, rest, tie, traits = [Quant_KeepsChannels]>;

//===----------------------------------------------------------------------===//
// Shapes as values, and tensors made from them
//===----------------------------------------------------------------------===//

def QOpt_ShapeOp : QOpt_PureOp<"shape", "Extents of a tensor", [Quant_MinMax<>]> {
  let arguments = (ins QOpt_Tensor:$input);
  let results = (outs QOpt_Indices:$result);
}

def QOpt_RankOp : QOpt_PureOp<"rank", "Number of axes", [Quant_MinMax<>]> {
  let arguments = (ins QOpt_Tensor:$input);
  let results = (outs QOpt_Indices:$result);
}

def QOpt_BroadcastArgsOp : QOpt_PureOp<"broadcast_args",
    "Shape to which two shapes broadcast", [QOpt_Computes<[0, 1]>]> {
  let arguments = (ins QOpt_Indices:$lhs, QOpt_Indices:$rhs);
  let results = (outs QOpt_Indices:$result);
}

def QOpt_RangeOp : QOpt_PureOp<"range", "Steps from a start to before a limit",
                               [QOpt_Computes<[0, 1, 2]>]> {
  let arguments = (ins QOpt_Biases:$start, QOpt_Biases:$limit, QOpt_Biases:$delta);
  let results = (outs QOpt_Biases:$result);
}

def QOpt_FillOp : QOpt_PureOp<"fill", "Tensor of one value",
    [QOpt_Moves<[1]>, Quant_Propagate<"Kernel">]> {
  let arguments = (ins QOpt_Indices:$shape, QOpt_Data:$value);
  let results = (outs QOpt_Data:$result);
}

def QOpt_ZerosLikeOp : QOpt_PureOp<"zeros_like", "Zeros in a tensor's shape",
                                   [QOpt_Moves<>]> {
  let arguments = (ins QOpt_Biases:$input);
  let results = (outs QOpt_Biases:$result);
  let shapeRule = "inferBroadcastShape(*this, shapes)";
}

def QOpt_OneHotOp : QOpt_PureOp<"one_hot", "New axis that marks each index",
    [QOpt_Moves<[2, 3]>, Quant_Propagate<"Join">]> {
  let arguments = (ins QOpt_Indices:$indices, QOpt_Indices:$depth,
                       QOpt_Data:$on_value, QOpt_Data:$off_value,
                       QOpt_Int<-1>:$axis);
  let results = (outs QOpt_Data:$result);
}

//===----------------------------------------------------------------------===//
// The same elements in another arrangement
//===----------------------------------------------------------------------===//

def QOpt_ReshapeOp : QOpt_RegroupOp<"reshape",
  "New shape, in which one extent may be left open as -1",
  (ins QOpt_Indices:$shape), "View">;
def QOpt_SqueezeOp : QOpt_RegroupOp<"squeeze",
  "Removal of the listed axes of extent 1, or of all such axes",
  (ins DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes)>;
def QOpt_ExpandDimsOp : QOpt_RegroupOp<"expand_dims", "New axis of extent 1",
  (ins QOpt_Indices:$axis)>;
def QOpt_TransposeOp : QOpt_MoveOp<"transpose",
  "Axis `i` of the result is axis `permutation[i]` of the input",
  (ins QOpt_Indices:$permutation), "View">;
def QOpt_ReverseOp : QOpt_MoveOp<"reverse", "Reversal of the given axes",
  (ins QOpt_Indices:$axes)>;
def QOpt_ReverseSequenceOp : QOpt_MoveOp<"reverse_sequence",
  "Reversal of the start of each sequence of a batch",
  (ins QOpt_Indices:$lengths, QOpt_IntAttr:$seq_dim, QOpt_Int<>:$batch_dim)>;
def QOpt_SpaceToDepthOp : QOpt_MoveOp<"space_to_depth",
  "Blocks of pixels become channels", (ins QOpt_Positive:$block_size)>;
def QOpt_DepthToSpaceOp : QOpt_MoveOp<"depth_to_space",
  "Channels become blocks of pixels", (ins QOpt_Positive:$block_size)>;
def QOpt_SpaceToBatchNdOp : QOpt_RegroupOp<"space_to_batch_nd",
  "Each position in a block of the padded input becomes a batch",
  (ins QOpt_Indices:$block_shape, QOpt_Indices:$paddings)>;
def QOpt_BatchToSpaceNdOp : QOpt_RegroupOp<"batch_to_space_nd",
  "Batches become positions in a block, and the result is cropped",
  (ins QOpt_Indices:$block_shape, QOpt_Indices:$crops)>;

def QOpt_BitcastOp : QOpt_PureOp<"bitcast", "The same bytes as another type"> {
  let description = [{
    A narrower type adds a last axis for the little-endian parts of an element,
    and a wider type removes it.
  }];
  let arguments = (ins QOpt_TensorOf<"Plain", "f32 or integers">:$input);
  let results = (outs QOpt_TensorOf<"Plain", "f32 or integers">:$result);
}

//===----------------------------------------------------------------------===//
// Some of the elements
//===----------------------------------------------------------------------===//

def QOpt_SliceOp : QOpt_MoveOp<"slice", "Block of a tensor",
    (ins QOpt_Indices:$begin, QOpt_Indices:$size)> {
  let description = [{
    A size of -1 reaches to the end. A `begin` that is not a constant is clamped
    so that the block lies inside the input.
  }];
}

def QOpt_StridedSliceOp : QOpt_MoveOp<"strided_slice", "Slice as in NumPy",
    (ins QOpt_Indices:$begin, QOpt_Indices:$end, QOpt_Indices:$strides,
         QOpt_Int<>:$begin_mask, QOpt_Int<>:$end_mask, QOpt_Int<>:$ellipsis_mask,
         QOpt_Int<>:$new_axis_mask, QOpt_Int<>:$shrink_axis_mask,
         UnitAttr:$offset), "Part"> {
  let description = [{
    Bit `i` of each mask applies to entry `i` of the operands. With `offset`,
    `end` counts from `begin`.
  }];
  let declarations = [{
    /// Returns the elements taken along each axis of the input, which must have
    /// a static shape; the other operands must be constants. The result is that
    /// block, with axes of extent 1 added or removed.
    SmallVector<SliceRange> getRanges();
  }];
}

let description = "An index outside the input is clamped." in {
def QOpt_GatherOp : QOpt_MoveOp<"gather", "Slices along an axis, by index",
  (ins QOpt_Indices:$indices, QOpt_Int<>:$axis, QOpt_Int<>:$batch_dims), "Part">;
def QOpt_GatherNdOp : QOpt_MoveOp<"gather_nd",
  "Slices whose positions fill the last axis of `indices`",
  (ins QOpt_Indices:$indices)>;
}

def QOpt_EmbeddingLookupOp : QOpt_PureOp<"embedding_lookup", "Rows of a table",
    [Quant_Propagate<"Part">]> {
  let description = [{
    An index outside the table is clamped. A quantized table, whose rows may
    each have a scale, can give a float result.
  }];
  let arguments = (ins QOpt_Indices:$indices, QOpt_Tensor:$table);
  let results = (outs QOpt_Data:$result);
}

class QOpt_SplitOpBase<string mnemonic, string brief, int input, dag operands>
    : QOpt_PureOp<mnemonic, brief, [QOpt_Moves<[input]>, Quant_Propagate<"Part">]> {
  let arguments = operands;
  let results = (outs Variadic<QOpt_Data>:$parts);
}
def QOpt_SplitOp : QOpt_SplitOpBase<"split", "Equal parts along an axis", 1,
  (ins QOpt_Indices:$axis, QOpt_Data:$input)>;
def QOpt_SplitVOp : QOpt_SplitOpBase<"split_v",
  "Parts of the given sizes, of which one may be left open as -1", 0,
  (ins QOpt_Data:$input, QOpt_Indices:$sizes, QOpt_Indices:$axis)>;
def QOpt_UnpackOp : QOpt_SplitOpBase<"unpack", "Each slice along an axis", 0,
  (ins QOpt_Data:$input, QOpt_Int<>:$axis)>;

//===----------------------------------------------------------------------===//
// More elements
//===----------------------------------------------------------------------===//

class QOpt_JoinOp<string mnemonic, string brief, dag options = (ins),
                  list<Trait> traits = []>
    : QOpt_PureOp<mnemonic, brief, !listconcat(
        [QOpt_Moves<QOpt_AllOperands>, Quant_Propagate<"Join">], traits)> {
  let arguments = !con((ins Variadic<QOpt_Data>:$inputs, QOpt_Int<>:$axis), options);
  let results = (outs QOpt_Data:$result);
}
def QOpt_ConcatenationOp : QOpt_JoinOp<"concatenation", "Join along an axis",
  (ins QOpt_Fused:$activation),
  [Quant_FusedActivation<>, Quant_ChannelFlow<"ofJoin(getResult(), getAxis())">]>;
def QOpt_PackOp : QOpt_JoinOp<"pack", "Join along a new axis">;

let description = "`paddings` is `[rank, 2]`: the cells before and after each axis.",
    shapeRule = "inferPaddedShape(*this, shapes)" in {
def QOpt_PadOp : QOpt_MoveOp<"pad", "Border of real zeros",
  (ins QOpt_Indices:$paddings),
  traits = [Quant_ChannelFlow<"ofPad(getPaddings())">]>;
def QOpt_PadV2Op : QOpt_MoveOp<"pad_v2", "Border of a given value",
  (ins QOpt_Indices:$paddings, QOpt_Data:$value), "Join", [0, 2]>;
def QOpt_MirrorPadOp : QOpt_MoveOp<"mirror_pad", "Border that mirrors the input",
  (ins QOpt_Indices:$paddings, QOpt_MirrorModeAttr:$mode)>;
}

def QOpt_TileOp : QOpt_MoveOp<"tile", "Repetition along each axis",
  (ins QOpt_Indices:$multiples)>;
def QOpt_BroadcastToOp : QOpt_MoveOp<"broadcast_to", "Broadcast to a shape",
  (ins QOpt_Indices:$shape)>;
def QOpt_DilateOp : QOpt_MoveOp<"dilate", "Elements spread apart by a value",
  (ins QOpt_Indices:$dilations, QOpt_Data:$value), "Join", [0, 2]>;
def QOpt_DynamicUpdateSliceOp : QOpt_MoveOp<"dynamic_update_slice",
  "Replacement of a block, whose start is clamped so that it fits",
  (ins QOpt_Data:$update, QOpt_Indices:$start), "Kernel", [0, 1]>;

def QOpt_MatrixDiagOp : QOpt_PureOp<"matrix_diag",
    "Diagonal matrices from the last axis", [QOpt_Moves<>]> {
  let arguments = (ins QOpt_Numbers:$input);
  let results = (outs QOpt_Numbers:$result);
}
def QOpt_MatrixSetDiagOp : QOpt_MoveOp<"matrix_set_diag",
  "Replacement of the diagonal of each matrix", (ins QOpt_Data:$diagonal),
  "Kernel", [0, 1]>;

def QOpt_ScatterNdOp : QOpt_PureOp<"scatter_nd",
    "Sum of slices, each at its position in a tensor of zeros", [QOpt_Moves<[1]>]> {
  let description = "A slice whose position is outside the result is dropped.";
  let arguments = (ins QOpt_Indices:$indices, QOpt_Data:$updates,
                       QOpt_Indices:$shape);
  let results = (outs QOpt_Data:$result);
}

def QOpt_SparseToDenseOp : QOpt_PureOp<"sparse_to_dense",
    "Values at their positions in a tensor of a default", [QOpt_Moves<[2, 3]>]> {
  let description = [{
    `indices` is a scalar, `[N]` or `[N, rank]`, and `values` is a scalar or
    `[N]`. A value whose position is outside the result is dropped.
  }];
  let arguments = (ins QOpt_Indices:$indices, QOpt_Indices:$shape,
                       QOpt_Data:$values, QOpt_Data:$default_value);
  let results = (outs QOpt_Data:$result);
}

#endif // QOPT_DIALECT_QOPT_IR_MOVEMENTOPS_TD
