"""For each op, a recipe that applies it to a given tensor with random attributes and operands."""

import math
from dataclasses import dataclass, replace

import numpy as np
from flatbuffers import flexbuffers
from lite_graph import SAMPLES, Type, constant, ints, options, schema, type_code, variable

BYTES = ("qi8", "qu8")
CODES = (*BYTES, "qi16")
REALS = ("f32", *CODES)
PLAIN = ("f32", "i32")
DATA = (*REALS, "i32", "i64")
F32, I32, I64, BOOL = Type(np.float32), Type(np.int32), Type(np.int64), Type(np.bool_)

# On both sides of every tile and vector length.
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 130)


class Unfit(Exception):
    """The tensor, or the draw, does not suit the recipe."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass
class Recipe:
    name: str
    apply: object
    kinds: tuple
    ranks: tuple
    # Whether a small error in the input stays small, so that any value can be the input.
    stable: bool


RECIPES = []


def recipe(names, kinds, ranks=(1, 2, 3, 4), stable=True):
    def register(function):
        for name in names.split():
            RECIPES.append(
                Recipe(name, lambda g, x, name=name: function(g, x, name), kinds, ranks, stable)
            )
        return function

    return register


def draw_shape(g, rank):
    sides = [g.pick(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17) for _ in range(rank - 1)]
    if rank > 3:
        sides[0] = g.pick(1, 1, 1, 2)
    if rank > 4:
        return [min(side, 4) for side in sides] + [g.int(1, 9)]
    return [*sides, g.pick(*CHANNELS)][:rank]


def reach(x):
    return float(np.abs(x.reals).max())


def fused(g):
    return g.pick(0, 0, 1, 2, 3)


def rewrite(g, x, function):
    """Returns a new input whose real values are `function` of those of `x`."""
    values = function(x.reals)
    if x.type.scale is not None:
        codes = np.iinfo(x.type.dtype)
        values = np.clip(np.round(values / x.type.scale) + x.type.zero, codes.min, codes.max)
    return g.given(values, x.type)


def partner(g, x, type=None, broadcast=True):
    """Returns a second operand for `x`: an earlier value, a new input or a constant."""
    earlier = [
        y for op in g.ops[-6:] for y in (*op.inputs, *op.outputs)
        if y and y.role == "value" and y.kind == x.kind and y.shape == x.shape
        and type in (None, y.type) and (y.exact or not x.exact)
    ]  # fmt: skip
    if earlier and g.chance(0.8):
        return g.pick(*earlier)
    shape = x.shape
    if broadcast and g.chance():
        shape = [g.pick(1, extent) for extent in shape[g.int(0, x.rank) :]]
    type = type or g.type(x.kind, reach(x) * g.factor(g.pick(2, 2, 100)))
    return g.pick(g.input, g.constant)(type, shape)


def some_axes(g, x):
    axes = g.random.permutation(x.rank)[: g.int(1, x.rank)]
    return [int(axis) - g.pick(0, x.rank) for axis in axes]


def indices(g, bound, shape, type=None):
    type = type or g.pick(I32, I64)
    values = g.random.integers(0, bound, (SAMPLES, *shape))
    return g.given(values, type) if g.chance() else constant(values[0], type)


# Functions of one operand


def fixed_type(kind, scale, zero):
    """Returns the type with this int8 qparam, or its counterpart."""
    return {"qi8": Type(np.int8, scale, zero), "qu8": Type(np.uint8, scale, zero + 128),
            "qi16": Type(np.int16, 2.0**-15), "f32": F32}[kind]  # fmt: skip


@recipe("RELU RELU6 LEAKY_RELU", REALS)
@recipe("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH GELU", ("f32", *BYTES))
@recipe("ABS", ("f32", "qi8", "qi16", "i32"))
@recipe("ELU", ("f32", "qi8"))
@recipe("NEG", (*PLAIN, "i64"))
@recipe("SIN COS SQUARE FLOOR CEIL ROUND", ("f32",), stable=False)
@recipe("SIGN", PLAIN, stable=False)
@recipe("LOGICAL_NOT", ("bool",))
def unary(g, x, name):
    table = None
    if name == "LEAKY_RELU":
        table = options("LeakyRelu", alpha=g.pick(0.01, 0.2, 1.5, -0.3))
    if name == "GELU":
        table = options("Gelu", approximate=g.chance())
    if name == "HARD_SWISH" and x.type.scale:
        require(1e-3 < x.type.scale < 1)
    if x.kind == "qi16":
        require(x.type.scale > 1e-8)
    type = g.pick(x.type, *[g.type(x.kind, reach(x))] * 3)
    require(not x.type.scale or x.type.scale < 100 * type.scale)
    return g.op(name, [x], type, table)


@recipe("EXP LOG RSQRT", ("f32", "qi8", "qi16"), stable=False)
@recipe("SQRT", ("f32",), stable=False)
def curve(g, x, name):
    require(0.1 < reach(x) < 20)
    if name != "EXP":
        x = rewrite(g, x, lambda v: np.abs(v) + (x.type.scale or 0.01))
    return g.op(name, [x], g.type(x.kind, 8))


@recipe("LOGISTIC TANH", REALS)
def sigmoid(g, x, name):
    require(x.kind != "qi16" or 1e-6 < x.type.scale < 1e-2)
    qparam = (1 / 256, -128) if name == "LOGISTIC" else (1 / 128, 0)
    return g.op(name, [x], fixed_type(x.kind, *qparam))


@recipe("QUANTIZE", REALS, stable=False)
def quantize(g, x, name):
    kinds = {"f32": CODES, "qi16": ("qi8", "qi16")}.get(x.kind, BYTES)
    type = g.type(g.pick(*kinds), reach(x))
    if x.kind in BYTES and g.chance(0.3):
        type = replace(type, scale=x.type.scale)
    require(not x.type.scale or x.type.scale < 1000 * type.scale)
    return g.op(name, [x], type)


@recipe("DEQUANTIZE", CODES)
def dequantize(g, x, name):
    return g.op(name, [x], F32, exact=True)


@recipe("FAKE_QUANT", ("f32",), stable=False)
def fake_quant(g, x, name):
    table = options("FakeQuant", min=-g.factor(2), max=g.factor(2), numBits=g.pick(4, 8))
    return g.op(name, [x], F32, table)


@recipe("CAST", ("f32", "u8", "i8", "i16", "i32", "i64", "bool"), stable=False)
def cast(g, x, name):
    require(reach(x) < 127 or x.kind != "f32")
    kinds = ("f32", "i16", "i32", "i64", "bool", *(("u8", "i8") if x.kind != "f32" else ()))
    return g.op(name, [x], g.type(g.pick(*kinds)), exact=True)


@recipe("BUCKETIZE", PLAIN, stable=False)
def bucketize(g, x, name):
    return g.op(name, [x], I32, options("Bucketize", boundaries=[-3.0, -0.5, 0.0, 1.0, 20.0]))


@recipe("BITCAST", ("f32", "i32", "u8"), stable=False)
def bitcast(g, x, name):
    if x.kind == "u8":
        return g.op(name, [g.input(x.type, [*x.shape, 4])], I32)
    return g.op(name, [x], g.type(g.pick("i32", "i16", "u8")))


# Functions of several operands


def operands(g, x, y):
    return [x, y] if g.chance(0.7) else [y, x]


@recipe("ADD SUB", DATA)
def add(g, x, name):
    y = partner(g, x)
    type = g.type(x.kind, (reach(x) + reach(y)) * g.pick(0.7, 0.7, 0.05, 20))
    if type.scale:  # The reference kernel aborts unless it scales down.
        require(max(x.type.scale, y.type.scale) < 8000 * type.scale)
    table = options(name.title(), fusedActivationFunction=fused(g), potScaleInt16=False)
    return g.op(name, operands(g, x, y), type, table)


@recipe("ADD_POT SUB_POT", ("qi16",))
def add_by_shifting(g, x, name):
    fine, coarse = Type(np.int16, 2.0 ** -g.int(12, 15)), Type(np.int16, 2.0**-12)
    pair = operands(g, g.input(fine, x.shape), g.input(coarse, x.shape))
    return g.op(name[:3], pair, coarse, options(name[:3].title(), potScaleInt16=True))


@recipe("MUL", DATA)
def mul(g, x, name):
    y = partner(g, x)
    require(reach(x) * reach(y) < 1e6)
    type = g.type(x.kind, reach(x) * reach(y) * 0.5)
    require(not type.scale or x.type.scale * y.type.scale < type.scale)
    return g.op(name, operands(g, x, y), type, options("Mul", fusedActivationFunction=fused(g)))


@recipe("DIV", (*PLAIN, "qu8"), stable=False)
@recipe("FLOOR_DIV FLOOR_MOD", (*PLAIN, "i16"), stable=False)
def divide(g, x, name):
    y = g.input(g.type(x.kind), x.shape[g.int(0, x.rank) :] if x.kind != "qu8" else x.shape)
    y = rewrite(g, y, lambda v: np.where(np.abs(v) < 0.5, 1, v))
    require(y.reals.all())
    type = g.type(x.kind, reach(x))
    if type.scale:  # Its last shift must be to the right, and below 32.
        require(4 < x.type.scale / (y.type.scale * type.scale) < 1000)
        x = rewrite(g, x, lambda v: np.where(np.abs(v) < 40 * x.type.scale, 40 * x.type.scale, v))
        require((np.abs(x.reals) > 33 * x.type.scale).all())
    return g.op(name, [x, y], type, options("Div") if name == "DIV" else None)


@recipe("POW", PLAIN, stable=False)
def power(g, x, name):
    require(reach(x) < 100)
    if x.kind == "f32" and g.chance():
        return g.op(name, [rewrite(g, x, np.abs), g.input(F32, x.shape)], F32)
    return g.op(name, [x, constant(g.int(0, 4), x.type)], x.type)


@recipe("ATAN2", ("f32",), stable=False)
def atan2(g, x, name):
    return g.op(name, [x, g.input(F32, x.shape)], F32)


@recipe("SQUARED_DIFFERENCE", (*PLAIN, "qi8"))
def squared_difference(g, x, name):
    y = partner(g, x)
    require(0.01 < reach(x) + reach(y) < 1e3)
    type = g.type(x.kind, (reach(x) + reach(y)) ** 2 / 2)
    require(not type.scale or max(x.type.scale, y.type.scale) ** 2 < 4000 * type.scale)
    return g.op(name, [x, y], type)


@recipe("MAXIMUM MINIMUM", DATA)
def extreme(g, x, name):
    return g.op(name, operands(g, x, partner(g, x, x.type)), x.type, exact=True)


@recipe("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", (*PLAIN, *BYTES), stable=False)
def compare(g, x, name):
    y = partner(g, x, g.pick(None, x.type))
    require(not x.type.scale or max(x.type.scale, y.type.scale) < 0.99)
    return g.op(name, [x, y], BOOL)


@recipe("LOGICAL_AND LOGICAL_OR", ("bool",))
def logic(g, x, name):
    return g.op(name, [x, partner(g, x)], BOOL)


@recipe("BITWISE_XOR RIGHT_SHIFT", ("i8", "u8", "i32"))
def bits(g, x, name):
    y = rewrite(g, g.input(x.type, x.shape), lambda v: v % 7)
    return g.op(name, [x, y], x.type)


@recipe("SELECT SELECT_V2", (*REALS, "i32", "bool"))
def select(g, x, name):
    require(math.prod(x.shape) > 1)  # TensorFlow would drop the axes.
    shape = g.pick(x.shape, x.shape[:1] if name == "SELECT" else x.shape[-1:])
    other = partner(g, x, x.type, broadcast=name != "SELECT")
    return g.op(name, [g.input(BOOL, shape), x, other], x.type, exact=True)


@recipe("ADD_N", PLAIN)
def add_n(g, x, name):
    return g.op(name, [x, g.input(x.type, x.shape), g.constant(x.type, x.shape)], x.type)


@recipe("PRELU", ("f32", *BYTES))
def prelu(g, x, name):
    alpha = g.constant(g.type(x.kind, 0.5), g.pick(x.shape[-1:], x.shape[1:] or x.shape))
    type = g.type(x.kind, reach(x))
    require(not type.scale or x.type.scale < 100 * type.scale)
    return g.op(name, [x, alpha], type)


# Layers with weights


def weights_and_bias(g, x, shape, axis, as_input=False):
    """Returns weights, a bias, and a result type that is seldom saturated."""
    channels, taps = shape[axis], math.prod(shape) // shape[axis]

    def supply(values, type):
        return g.given(np.stack([values] * SAMPLES), type) if as_input else constant(values, type)

    if x.kind == "f32":
        return supply(g.values(F32, shape) / math.sqrt(taps), F32), g.constant(F32, [channels]), F32

    scales = np.float32([g.factor(g.pick(2, 2, 2, 300)) / 128 for _ in range(channels)])
    if x.kind == "qu8":
        type = Type(np.uint8, float(scales[0]), g.pick(0, 255, *[g.int(100, 156)] * 4))
    elif not as_input and channels > 1 and g.chance(0.8):
        type = Type(np.int8, tuple(scales.tolist()), 0, axis)
    else:
        type = Type(np.int8, float(scales[0]))
    codes = np.maximum(g.values(type, shape).astype(int), -127)
    if g.chance(0.3):  # Small weights allow narrow sums, and dead channels can be removed.
        codes = (codes - type.zero) // g.pick(1, 4, 40) + type.zero
        np.moveaxis(codes, axis, 0)[g.random.random(channels) < 0.3] = type.zero
    weights = supply(codes, type)

    spread = np.sqrt(np.square(codes.astype(float) - type.zero).mean() * taps) + 1
    spread *= np.sqrt(np.square(x.reals).mean()) / x.type.scale + 1
    scale = np.float32(x.type.scale) * np.float32(type.scale)
    bias_type = Type(np.int64 if x.kind == "qi16" else np.int32, scale.tolist())
    if scale.ndim:
        bias_type = replace(bias_type, scale=tuple(bias_type.scale))
    bias = constant(np.clip(g.random.normal(0, spread, channels), -1e9, 1e9), bias_type)
    result = g.type(x.kind, spread * float(np.median(scale)) * g.pick(3, 3, 3, 0.2, 50))
    # The reference kernels' left shift must not overflow.
    bound = taps * 255 * 255 + np.abs(bias.samples).max()
    require(scale.max() / result.scale < (100 if x.kind == "qi16" else max(2**29 / bound, 0.9)))
    require(scale.min() > 1e-30 and result.scale < 1e20)
    return weights, bias, result


def bias_option(x):
    return {"quantizedBiasType": schema.TensorType.INT64} if x.kind == "qi16" else {}


def draw_window(g, extents, dilates=True):
    """Returns sizes, strides, dilations and a padding that leave a result."""
    size = g.pick(1, 1, 3, 3, 3, 5, None, None)
    sizes = [size or g.int(1, 7) for _ in extents]
    stride = g.pick(1, 1, 1, 2, 2, None)
    strides = [stride or g.int(1, 4) for _ in extents]
    dilations = [g.int(1, 3) for _ in extents] if dilates and g.chance(0.2) else [1] * len(extents)
    fits = all((k - 1) * d < n for k, d, n in zip(sizes, dilations, extents, strict=True))
    return sizes, strides, dilations, g.pick(0, 0, 1) if fits else 0


@recipe("CONV_2D DEPTHWISE_CONV_2D", REALS, ranks=(4,))
def conv(g, x, name):
    sizes, strides, dilations, padding = draw_window(g, x.shape[1:3])
    fields = dict(padding=padding, strideH=strides[0], strideW=strides[1],
                  dilationHFactor=dilations[0], dilationWFactor=dilations[1],
                  fusedActivationFunction=fused(g))  # fmt: skip
    depth = x.shape[3]
    if name == "CONV_2D":
        groups = g.pick(*[n for n in (1, 2, 3, 4, depth) if depth % n == 0]) if g.chance(0.2) else 1
        channels = groups * max(g.pick(*CHANNELS) // groups, 1)
        shape, axis = [channels, *sizes, depth // groups], 0
        table = options("Conv2D", **fields, **bias_option(x))
    else:
        multiplier = g.pick(1, 1, 1, 1, 2, 3, 8)
        shape, axis = [1, *sizes, depth * multiplier], 3
        table = options("DepthwiseConv2D", **fields, depthMultiplier=multiplier)
    require(math.prod(shape) * math.prod(x.shape[:3]) < 2e7 and shape[axis] < 300)
    weights, bias, type = weights_and_bias(g, x, shape, axis, as_input=g.chance(0.05))
    return g.op(name, [x, weights, bias], type, table)


@recipe("TRANSPOSE_CONV", REALS, ranks=(4,))
def transpose_conv(g, x, name):
    sizes, strides, padding = [g.int(1, 5), g.int(1, 5)], [g.int(1, 3), g.int(1, 3)], g.int(0, 1)
    sides = [
        (n - 1) * stride + (size if padding else g.int(1, stride))
        for n, size, stride in zip(x.shape[1:3], sizes, strides, strict=True)
    ]
    channels = g.pick(*CHANNELS[:12])
    weights, bias, type = weights_and_bias(g, x, [channels, *sizes, x.shape[3]], 0)
    table = options("TransposeConv", padding=padding, strideH=strides[0], strideW=strides[1],
                    fusedActivationFunction=fused(g), **bias_option(x))  # fmt: skip
    inputs = [ints([x.shape[0], *sides, channels]), weights, x, bias]
    return g.op(name, inputs[: g.int(3, 4)], type, table)


@recipe("CONV_3D CONV_3D_TRANSPOSE", ("f32",), ranks=(5,))
def conv_3d(g, x, name):
    sizes, strides, dilations, padding = draw_window(g, x.shape[1:4], name == "CONV_3D")
    channels = g.int(1, 9)
    table = options("Conv3D", padding=padding, fusedActivationFunction=fused(g))
    table.strideD, table.strideH, table.strideW = strides
    table.dilationDFactor, table.dilationHFactor, table.dilationWFactor = dilations
    bias = g.constant(F32, [channels])
    if name == "CONV_3D":
        return g.op(name, [x, g.constant(F32, [*sizes, x.shape[4], channels]), bias], F32, table)
    sides = [
        (n - 1) * stride + (size if padding else stride)
        for n, size, stride in zip(x.shape[1:4], sizes, strides, strict=True)
    ]
    weights = g.constant(F32, [*sizes, channels, x.shape[4]])
    return g.op(name, [ints([x.shape[0], *sides, channels]), weights, x, bias], F32, table)


@recipe("FULLY_CONNECTED", REALS)
def fully_connected(g, x, name):
    keeps = g.chance()
    depth = x.shape[-1] if keeps or g.chance() else math.prod(x.shape[-3:])
    channels = g.pick(*CHANNELS)
    require(depth * channels < 1e5)
    weights, bias, type = weights_and_bias(g, x, [channels, depth], 0, as_input=g.chance(0.15))
    table = options("FullyConnected", fusedActivationFunction=fused(g), keepNumDims=keeps,
                    **bias_option(x))  # fmt: skip
    return g.op(name, [x, weights, bias if g.chance(0.8) else None], type, table)


@recipe("NARROW_BIAS", ("qi16",), ranks=(4,))
def narrow_bias(g, x, name):
    """Runs a 16x8 layer's recipe aside, and adds that layer with a 32-bit bias."""
    name = g.pick("CONV_2D", "FULLY_CONNECTED")
    type = (conv if name == "CONV_2D" else fully_connected)(g, x, name).type
    op = g.ops.pop()
    _, weights, bias = op.inputs
    # TensorFlow's sums, and their left shift, must fit 32 bits.
    require(bias and math.prod(weights.shape[1:]) < 200)
    require(x.type.scale * np.max(weights.type.scale) < type.scale)
    op.options.quantizedBiasType = schema.TensorType.INT32
    bias = constant(bias.samples[0], replace(bias.type, dtype=np.int32))
    return g.op(name, [x, weights, bias], type, op.options)


@recipe("DYNAMIC_RANGE", ("f32",), ranks=(4,), stable=False)
def dynamic_range(g, x, name):
    """Runs a float layer's recipe aside, and adds that layer with 8-bit weights."""
    layers = {"CONV_2D": (conv, 0), "DEPTHWISE_CONV_2D": (conv, 3),
              "FULLY_CONNECTED": (fully_connected, 0), "BATCH_MATMUL": (batch_matmul, None)}  # fmt: skip
    name = g.pick(*layers)
    apply, axis = layers[name]
    apply(g, x, name)
    op = g.ops.pop()
    shape = op.inputs[1].shape
    require(op.inputs[1].role == "constant" and (axis is not None or len(shape) == 2))
    require(axis is not None or x.shape[0] == 1)  # TensorFlow gets two batch axes wrong.
    type = Type(np.int8, 0.003)
    grouped = name == "CONV_2D" and shape[3] < x.shape[3]
    require(shape[0] > 1 or not grouped)
    if axis == 3 or grouped or (axis == 0 and g.chance()):
        type = Type(np.int8, tuple(0.003 * g.factor(2) for _ in range(shape[axis])), 0, axis)
    if hasattr(op.options, "asymmetricQuantizeInputs"):
        op.options.asymmetricQuantizeInputs = g.chance()
    weights = constant(np.maximum(g.values(type, shape), -127), type)
    return g.op(name, [x, weights, *op.inputs[2:]], F32, op.options)


@recipe("BATCH_MATMUL", ("f32", "qi8", "qi16"), ranks=(2, 3, 4))
def batch_matmul(g, x, name):
    adj_x, adj_y = g.chance(0.3), g.chance()
    depth, columns = x.shape[-2 if adj_x else -1], g.pick(*CHANNELS[:17])
    batch = g.pick((), x.shape[:-2], [1] * (x.rank - 2))
    require(not (adj_x and batch and batch[-1] < x.shape[-3]))  # TensorFlow gets this wrong.
    shape = [*batch, *((columns, depth) if adj_y else (depth, columns))]
    y = g.pick(g.input, g.constant)(g.type(x.kind, 1), shape)
    type = g.type(x.kind, reach(x) * reach(y) * math.sqrt(depth))
    require(not type.scale or x.type.scale * y.type.scale < type.scale)
    return g.op(name, [x, y], type, options("BatchMatMul", adjX=adj_x, adjY=adj_y))


# Windows and normalizations


@recipe("AVERAGE_POOL_2D MAX_POOL_2D", REALS, ranks=(4,))
@recipe("L2_POOL_2D", ("f32",), ranks=(4,))
def pool(g, x, name):
    sizes, strides, _, padding = draw_window(g, x.shape[1:3], dilates=False)
    if g.chance(0.25):
        sizes, padding = x.shape[1:3], 1
    table = options("Pool2D", padding=padding, filterHeight=sizes[0], filterWidth=sizes[1],
                    strideH=strides[0], strideW=strides[1],
                    fusedActivationFunction=fused(g))  # fmt: skip
    return g.op(name, [x], x.type, table)


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", REALS, ranks=(4,))
def resize(g, x, name):
    corners, centers = g.pick((False, False), (True, False), (False, True))
    table = options(name.title().replace("_", ""), alignCorners=corners, halfPixelCenters=centers)
    size = [g.pick(2 * extent, g.int(1, 20)) for extent in x.shape[1:3]]
    return g.op(name, [x, ints(size)], x.type, table)


@recipe("SOFTMAX", REALS, stable=False)
def softmax(g, x, name):
    require(not x.type.scale or (1e-6 < x.type.scale < 2 and x.shape[-1] < 512))
    type = fixed_type(x.kind, 1 / 256, -128)
    if x.kind == "qi8" and g.chance(0.2):
        require(x.shape[-1] < 128)
        type = Type(np.int16, 2.0**-16, -32768)
    return g.op(name, [x], type, options("Softmax", beta=g.pick(1.0, 1.0, 0.5, 3.0)))


@recipe("LOG_SOFTMAX", ("f32", *BYTES))
def log_softmax(g, x, name):
    require(not x.type.scale or (1e-3 < x.type.scale < 2 and x.shape[-1] < 4096))
    return g.op(name, [x], fixed_type(x.kind, 1 / 16, 127))


@recipe("L2_NORMALIZATION", ("f32", *BYTES), stable=False)
def l2_normalization(g, x, name):
    require(x.shape[-1] < 30000)
    return g.op(name, [x], fixed_type(x.kind, 1 / 128, 0), options("L2Norm"))


@recipe("LOCAL_RESPONSE_NORMALIZATION", ("f32",), ranks=(4,))
def local_response(g, x, name):
    table = options("LocalResponseNormalization", radius=g.int(0, 5), bias=g.factor(2),
                    alpha=g.factor(4), beta=g.pick(0.5, 0.75))  # fmt: skip
    return g.op(name, [x], F32, table)


# Reductions


@recipe("MEAN REDUCE_MAX REDUCE_MIN", DATA)
@recipe("SUM", (*PLAIN, "i64"))
@recipe("REDUCE_ANY REDUCE_ALL", ("bool",))
def reduce(g, x, name):
    axes = [1, 2] if x.rank == 4 and g.chance() else some_axes(g, x)
    type = g.type(x.kind, reach(x)) if name == "MEAN" and g.chance() else x.type
    require(not type.scale or 1e-3 < x.type.scale / type.scale < 100)
    return g.op(name, [x, ints(axes)], type, options("Reducer", keepDims=g.chance()))


@recipe("REDUCE_PROD", (*PLAIN, "qi8", "qi16"), stable=False)
def product(g, x, name):
    x = g.input(g.type(x.kind, 1.5), [g.int(2, 4), *x.shape[-2:]])
    return g.op(name, [x, ints([0])], g.type(x.kind), options("Reducer", keepDims=g.chance()))


@recipe("ARG_MAX ARG_MIN", (*PLAIN, *BYTES, "bool"), stable=False)
def arg(g, x, name):
    type = g.pick(I32, I64)
    table = options(name.title().replace("_", ""), outputType=type_code(type.dtype))
    return g.op(name, [x, ints(some_axes(g, x)[0])], type, table)


@recipe("CUMSUM", (*PLAIN, "i64"))
def cumsum(g, x, name):
    table = options("Cumsum", exclusive=g.chance(), reverse=g.chance())
    return g.op(name, [x, ints(some_axes(g, x)[0])], x.type, table)


@recipe("TOPK_V2", (*PLAIN, *BYTES), stable=False)
def top_k(g, x, name):
    return g.op(name, [x, ints(g.int(1, min(x.shape[-1], 9)))], [x.type, I32], exact=True)


@recipe("SEGMENT_SUM", PLAIN)
def segment_sum(g, x, name):
    return g.op(name, [x, ints(np.cumsum([0, *g.random.integers(0, 2, x.shape[0] - 1)]))], x.type)


@recipe(" ".join(f"UNSORTED_SEGMENT_{f}" for f in ("SUM", "PROD", "MAX", "MIN")), PLAIN,
        stable=False)  # fmt: skip
def unsorted_segment(g, x, name):
    x = g.input(x.type, [4, *x.shape[-2:]])
    ids = g.given(g.random.integers(-1, 3, (SAMPLES, 4)), I32)
    return g.op(name, [x, ids, ints(3)], x.type)


@recipe("REDUCE_WINDOW", PLAIN, ranks=(2, 3))
def reduce_window(g, x, name):
    window = [g.int(1, min(extent, 3)) for extent in x.shape]
    steps = [window, [g.int(1, 2) for _ in window], [1] * x.rank]
    inputs = [x, g.constant(x.type, []), *(constant(step, I64) for step in steps)]
    table = options("ReduceWindow", reduceFunction=g.pick(1, 3, 4))
    return g.op(name, inputs, x.type, table)


# Data movement


def move(g, name, inputs, table=None, like=0, parts=1):
    types = [inputs[like].type] * parts
    return g.op(name, inputs, types, table, exact=True)


@recipe("RESHAPE", (*DATA, "bool", "u8"))
def reshape(g, x, name):
    shape = g.pick([-1], [-1, x.shape[-1]], [1, -1, 1, x.shape[0]], list(x.shape[::-1]))
    return move(g, name, [x, ints(shape)])


@recipe("EXPAND_DIMS", REALS, ranks=(1, 2, 3))
def expand_dims(g, x, name):
    return move(g, name, [x, ints(g.int(-x.rank - 1, x.rank))])


@recipe("SQUEEZE", REALS)
def squeeze(g, x, name):
    return move(g, name, [x], options("Squeeze"))


@recipe("TRANSPOSE", (*DATA, "bool"), ranks=(2, 3, 4, 5))
def transpose(g, x, name):
    return move(g, name, [x, ints(g.random.permutation(x.rank))])


@recipe("REVERSE_V2", (*REALS, "i32", "bool"))
def reverse(g, x, name):
    return move(g, name, [x, ints([g.int(0, x.rank - 1)])])


@recipe("REVERSE_SEQUENCE", ("f32", "qu8", "i64"), ranks=(2, 3))
def reverse_sequence(g, x, name):
    time, batch = (int(axis) for axis in g.random.permutation(x.rank)[:2])
    lengths = indices(g, x.shape[time] + 1, [x.shape[batch]])
    return move(g, name, [x, lengths], options("ReverseSequence", seqDim=time, batchDim=batch))


@recipe("SPACE_TO_DEPTH DEPTH_TO_SPACE", ("f32", *BYTES, "i32"), ranks=(4,))
def depth_and_space(g, x, name):
    block = g.int(2, 3)
    _, height, width, depth = x.shape
    require(depth % block**2 == 0 if name[0] == "D" else height % block == width % block == 0)
    return move(g, name, [x], options(name.title().replace("_", ""), blockSize=block))


@recipe("SPACE_TO_BATCH_ND", REALS, ranks=(3, 4))
def space_to_batch(g, x, name):
    block, before = [g.int(1, 3) for _ in x.shape[1:-1]], g.int(0, 2)
    pads = [[before, -(n + before) % size] for n, size in zip(x.shape[1:-1], block, strict=True)]
    return move(g, name, [x, ints(block), ints(pads)])


@recipe("BATCH_TO_SPACE_ND", REALS, ranks=(3, 4))
def batch_to_space(g, x, name):
    block = [g.int(2, 3) for _ in x.shape[1:-1]]
    if x.shape[0] % math.prod(block):
        x = g.input(x.type, [math.prod(block), *(min(extent, 9) for extent in x.shape[1:])])
    return move(g, name, [x, ints(block), ints([g.pick([0, 0], [0, 1], [1, 0]) for _ in block])])


@recipe("SLICE", (*DATA, "bool"))
def slice_(g, x, name):
    size = [g.int(1, extent) for extent in x.shape]
    begin = g.random.integers(0, np.subtract(x.shape, size) + 1, (SAMPLES, x.rank))
    return move(g, name, [x, g.pick(g.given(begin, I32), ints(begin[0])), ints(size)])


@recipe("STRIDED_SLICE", (*DATA, "bool"))
def strided_slice(g, x, name):
    begin, end, strides, shrink = [], [], [], 0
    for axis, extent in enumerate(x.shape):
        low, high = sorted(g.int(0, extent - 1) for _ in range(2))
        strides.append(g.pick(1, 1, 2, 3, -1, -2))
        shrink |= (strides[-1] == 1 and g.chance(0.2)) << axis
        begin.append(low if strides[-1] > 0 else high - extent)
        end.append(high + 1 if strides[-1] > 0 else low - 1 - extent)
    masks = [g.int(0, 2**x.rank - 1) & ~shrink for _ in range(2)]
    table = options("StridedSlice", beginMask=masks[0], endMask=masks[1], shrinkAxisMask=shrink)
    return move(g, name, [x, ints(begin), ints(end), ints(strides)], table)


@recipe("GATHER", (*DATA, "bool"))
def gather(g, x, name):
    axis = g.int(0, x.rank - 1)
    batch = g.int(0, min(axis, 1))
    positions = indices(g, x.shape[axis], [*x.shape[:batch], *g.pick([], [5], [2, 3])])
    return move(g, name, [x, positions], options("Gather", axis=axis, batchDims=batch))


@recipe("GATHER_ND", DATA)
def gather_nd(g, x, name):
    depth = g.int(1, x.rank)
    return move(g, name, [x, indices(g, x.shape[:depth], [*g.pick([7], [2, 3]), depth])])


@recipe("EMBEDDING_LOOKUP", ("f32", "qi8"), ranks=(2, 3))
def embedding_lookup(g, x, name):
    table = g.constant(replace(x.type, zero=0), x.shape)
    positions = g.given(g.random.integers(0, x.shape[0], (SAMPLES, 6)), I32)
    return g.op(name, [positions, table], g.pick(F32, table.type))


@recipe("ONE_HOT", (*PLAIN, "qi8", "bool"), ranks=(1, 2))
def one_hot(g, x, name):
    values = [g.pick(g.input, g.constant)(x.type, []) for _ in range(2)]
    positions = g.given(g.random.integers(-1, 12, (SAMPLES, *x.shape)), g.pick(I32, I64))
    table = options("OneHot", axis=g.int(-1, x.rank))
    return move(g, name, [positions, ints(g.int(1, 20)), *values], table, like=2)


@recipe("SPLIT SPLIT_V UNPACK", (*REALS, "i32"))
def split(g, x, name):
    axis = g.int(0, x.rank - 1)
    extent = x.shape[axis]
    if name == "UNPACK":
        require(extent < 6)
        return move(g, name, [x], options("Unpack", num=extent, axis=axis), parts=extent)
    if name == "SPLIT":
        parts = g.int(2, 3)
        require(extent % parts == 0)
        return move(g, name, [ints(axis), x], options("Split", numSplits=parts), 1, parts)
    require(extent > 1)
    sizes = ints([g.int(1, extent - 1), -1])
    return move(g, name, [x, sizes, ints(axis)], options("SplitV", numSplits=2), parts=2)


@recipe("CONCATENATION", (*DATA, "bool"))
def concatenation(g, x, name):
    axis, parts = g.int(-x.rank, x.rank - 1), [x, partner(g, x, x.type, broadcast=False)]
    if g.chance():
        shape = list(x.shape)
        shape[axis] = g.int(1, 5)
        parts.insert(g.int(1, 2), g.input(g.type("qu8") if x.kind == "qu8" else x.type, shape))
    return move(g, name, parts, options("Concatenation", axis=axis))


@recipe("PACK", DATA, ranks=(1, 2, 3))
def pack(g, x, name):
    parts = [x, *(partner(g, x, x.type, broadcast=False) for _ in range(g.int(1, 2)))]
    return move(g, name, parts, options("Pack", valuesCount=len(parts), axis=g.int(0, x.rank)))


@recipe("PAD PADV2 MIRROR_PAD", (*REALS, "i32"))
def pad(g, x, name):
    pads = np.array([[g.int(0, min(extent - 1, 3)) for _ in range(2)] for extent in x.shape])
    if x.rank == 4 and g.chance(0.7):
        pads[[0, 3]] = 0
    if name == "MIRROR_PAD":
        return move(g, name, [x, ints(pads)], options("MirrorPad", mode=g.int(0, 1)))
    value = [g.pick(g.input, g.constant)(x.type, [])] if name == "PADV2" else []
    return move(g, name, [x, ints(pads), *value])


@recipe("TILE", (*PLAIN, *BYTES, "bool"))
def tile(g, x, name):
    return move(g, name, [x, ints([g.pick(1, 1, 2, 3) for _ in x.shape])])


@recipe("BROADCAST_TO", (*REALS, "i32"), ranks=(1, 2, 3))
def broadcast_to(g, x, name):
    return move(g, name, [x, ints([2, *(3 if extent == 1 else extent for extent in x.shape)])])


@recipe("FILL", (*PLAIN, "qi8", "bool"))
def fill(g, x, name):
    return move(g, name, [ints(x.shape), g.input(x.type, [])], like=1)


@recipe("DILATE", PLAIN, ranks=(1, 2, 3))
def dilate(g, x, name):
    steps = ints([g.int(1, 3) for _ in x.shape])
    return move(g, name, [x, steps, g.constant(x.type, [])], options("Dilate"))


@recipe("DYNAMIC_UPDATE_SLICE", (*PLAIN, "qi8", "bool"))
def dynamic_update_slice(g, x, name):
    update = g.input(x.type, [g.int(1, extent) for extent in x.shape])
    start = g.given(g.random.integers(-2, 9, (SAMPLES, x.rank)), I32)
    return move(g, name, [x, update, start])


@recipe("MATRIX_DIAG MATRIX_SET_DIAG", (*PLAIN, "i8", "u8"), ranks=(2, 3))
def diagonal(g, x, name):
    if name == "MATRIX_DIAG":
        require(x.shape[-1] < 40)
        return move(g, name, [x])
    return move(g, name, [x, g.input(x.type, [*x.shape[:-2], min(x.shape[-2:])])])


@recipe("SCATTER_ND", (*PLAIN, "i8", "u8"), ranks=(1, 2, 3))
def scatter_nd(g, x, name):
    extents = g.pick([4], [3, 5])
    positions = indices(g, extents, [x.shape[0], len(extents)], I32)
    return g.op(name, [positions, x, ints([*extents, *x.shape[1:]])], x.type)


@recipe("SPARSE_TO_DENSE", (*PLAIN, "i8", "u8"), ranks=(1,))
def sparse_to_dense(g, x, name):
    positions = indices(g, [6, 9], [x.shape[0], 2], I32)
    inputs = [positions, ints([6, 9]), x, g.constant(x.type, [])]
    return move(g, name, inputs, options("SparseToDense"), like=2)


# Signals and detection


@recipe("RFFT2D", ("f32",), ranks=(2, 3))
def rfft(g, x, name):
    length = ints([g.pick(1, 2, 8), g.pick(2, 4, 16, 64, 256)])
    spectrum = g.op(name, [x, length], Type(np.complex64))
    for part in ("REAL", "IMAG"):
        g.op(part, [spectrum], F32)
    return g.op("COMPLEX_ABS", [spectrum], F32)


@recipe("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", ("f32",), ranks=(1,), stable=False)
def suppression(g, x, name):
    count = g.int(5, 70)
    inputs = [g.input(F32, [count, 4]), g.input(F32, [count]), ints(g.int(1, 12)),
              constant(g.pick(0.2, 0.5), F32), constant(g.pick(0.05, 1.0), F32)]  # fmt: skip
    if name.endswith("4"):
        return g.op(name, inputs, [I32, I32])
    return g.op(name, [*inputs, constant(g.pick(0.0, 0.5), F32)], [I32, F32, I32])


@recipe("TFLite_Detection_PostProcess", ("f32", "qu8"), ranks=(1,), stable=False)
def detection(g, x, name):
    count, classes, regular = g.int(100, 200), g.int(2, 9), g.chance()
    type = Type(np.uint8, 1 / 256) if x.kind == "qu8" else F32
    boxes = g.input(g.type(x.kind), [1, count, 4])
    anchors = rewrite(g, g.constant(type, [count, 4]), lambda v: np.abs(v) + 0.1)
    scores = g.input(type, [1, count, classes + g.int(0, 1)])
    # Enough boxes remain to fill the outputs, whose rest TensorFlow would leave unwritten.
    table = flexbuffers.Dumps(dict(
        max_detections=g.int(1, 6), max_classes_per_detection=1, num_classes=classes,
        detections_per_class=g.int(3, 4), use_regular_nms=regular, nms_score_threshold=0.0,
        nms_iou_threshold=0.4, y_scale=10.0, x_scale=10.0, h_scale=5.0, w_scale=5.0,
    ))  # fmt: skip
    inputs = [boxes, scores, replace(anchors, role="constant")]
    return g.op(name, inputs, [F32] * 4, bytes(table))


# Recurrent layers


@recipe("UNIDIRECTIONAL_SEQUENCE_LSTM", ("f32", "qi8"), ranks=(3,), stable=False)
def lstm(g, x, name):
    integer = x.kind == "qi8"
    coupled, peephole, norm, project, time_major = (g.chance(0.3) for _ in range(5))
    cells, depth, batch = g.pick(4, 16, 20, 33), x.shape[2], x.shape[int(time_major)]
    # TensorFlow's integer kernel counts peepholes by the outputs, and has room for only `cells`.
    units = g.int(2, cells) if project and not (integer and peephole) else cells
    require(not integer or 1 < reach(x) < 10)

    def tensor(shape, dtype, reach):
        if not integer:
            return constant(g.values(F32, shape) * reach / 2, F32)
        limit = {np.int8: 127, np.int16: 32767, np.int32: 5000}[dtype]
        type = Type(dtype, reach * g.factor(1.5) / limit)
        return constant(g.random.integers(-limit, limit + 1, shape), type)

    def gates(shape, dtype, reach, present=True, count=4):
        return [
            tensor(shape, dtype, reach) if present and (gate or not coupled) else None
            for gate in range(count)
        ]

    state = Type(np.int8, 1 / 128 * g.factor(1.2), g.int(-9, 9)) if integer else F32
    cell = Type(np.int16, 2.0 ** -g.int(10, 13)) if integer else F32
    inputs = [
        x, *gates([cells, depth], np.int8, depth**-0.5), *gates([cells, units], np.int8, 0.3),
        *gates([cells], np.int16, 0.5, peephole, 3), *gates([cells], np.int32, 0.5),
        *([tensor([units, cells], np.int8, 0.3), tensor([units], np.int32, 0.2)] if project
          else [None] * 2),
        variable([batch, units], state), variable([batch, cells], cell),
        *gates([cells], np.int16, 1, norm),
    ]  # fmt: skip
    between = [Type(np.int16, 2.0**-12 * g.factor(2))] * 4 + [
        replace(state, zero=state.zero + project)
    ]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, timeMajor=time_major,
                    cellClip=g.pick(0.0, 0.8), projClip=g.pick(0.0, 0.5) * project)  # fmt: skip
    intermediates = [replace(variable([], type), role="value") for type in between if integer]
    return g.op(name, inputs, state, table, intermediates=intermediates)


@recipe("RNN UNIDIRECTIONAL_SEQUENCE_RNN", ("f32",), ranks=(3,), stable=False)
def rnn(g, x, name):
    units, activation, time_major = g.int(1, 20), g.pick(3, 4), g.chance()
    table = options("SequenceRNN", fusedActivationFunction=activation, timeMajor=time_major)
    batch = x.shape[int(time_major)]
    if name == "RNN":
        x, table = g.input(F32, [batch, 9]), options("RNN", fusedActivationFunction=activation)
    weights = [constant(g.values(F32, [units, n]) / n, F32) for n in (x.shape[-1], units)]
    state = variable([batch, units], F32)
    return g.op(name, [x, *weights, g.constant(F32, [units]), state], F32, table)


@recipe("SVDF", ("f32", "qi8"), ranks=(2,))
def svdf(g, x, name):
    rank, units, memory = g.int(1, 3), g.int(1, 9), g.int(1, 6)
    filters, (batch, depth) = rank * units, x.shape
    types = [F32] * 5
    if x.kind == "qi8":
        state = Type(np.int16, x.type.scale * math.sqrt(depth) / 8)
        types = [Type(np.int8, 0.01), Type(np.int16, 0.01), Type(np.int32, state.scale * 0.01),
                 state, Type(np.int8, state.scale * 20, g.int(-99, 99))]  # fmt: skip
    time = constant(g.values(F32, [filters, memory]) * (50 if x.kind == "qi8" else 1), types[1])
    inputs = [x, g.constant(types[0], [filters, depth]), time,
              constant(g.random.integers(-9, 9, units), types[2]),
              variable([batch, filters * memory], types[3])]  # fmt: skip
    return g.op(name, inputs, types[4], options("SVDF", rank=rank, fusedActivationFunction=1))


def add_case(g, recipe, kind):
    """Applies the recipe to a new input, drawing again until one fits."""
    for _ in range(500):
        try:
            return recipe.apply(g, g.input(g.type(kind), draw_shape(g, g.pick(*recipe.ranks))))
        except Unfit:
            continue
    raise AssertionError(f"no input suits {recipe.name} on {kind}")
