"""Layers with weights, windows and normalizations."""

import math
from dataclasses import replace

import numpy as np
from lite_graph import SAMPLES, Type, constant, ints, options, schema

from recipes.common import (
    BYTES,
    CHANNELS,
    F32,
    REALS,
    fixed_type,
    fused,
    reach,
    recipe,
    require,
)

# Layers with weights


def float_weights(g, shape, taps):
    """With a gain above 1, a chain of layers would magnify the rounding of floats."""
    return g.values(F32, shape) / math.sqrt(taps)


def weights_and_bias(g, x, shape, axis, as_input=False):
    """Returns weights, a bias, and a result type that is seldom saturated."""
    channels, taps = shape[axis], math.prod(shape) // shape[axis]

    def supply(values, type):
        return g.given(np.stack([values] * SAMPLES), type) if as_input else constant(values, type)

    if x.kind == "f32":
        return supply(float_weights(g, shape, taps), F32), g.constant(F32, [channels]), F32

    # One steep channel takes the cheap rescales away from its neighbours, so those are rare.
    spreads = g.random.choice([2, 2, 2, g.pick(2, 2, 2, 10, 300, 30_000)], channels)
    scales = np.float32(spreads ** g.random.uniform(-1, 1, channels) / 128)
    if x.kind == "qu8":
        type = Type(np.uint8, float(scales[0]), g.pick(0, 255, *[g.int(100, 156)] * 4))
    elif not as_input and channels > 1 and g.chance(0.8):
        type = Type(np.int8, tuple(scales.tolist()), 0, axis)
    else:
        type = Type(np.int8, float(scales[0]))
    codes = np.maximum(g.values(type, shape).astype(int), -127)
    if taps >= 48 and g.chance(0.5):  # Few trained weights are large, which x86 exploits.
        codes = ((codes - type.zero) * g.random.random(shape) ** g.pick(1, 2, 4)).astype(int)
        codes += type.zero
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
    # The reference kernels' rescale must not overflow.
    bound = taps * 255 * (32768 if x.kind == "qi16" else 255) + int(np.abs(bias.samples).max())
    require(
        scale.max() / result.scale < np.clip(2**29 / bound, 0.9, 100 if x.kind == "qi16" else None)
    )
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
    require(math.prod(shape) * math.prod(x.shape[:3]) < 5e7 and shape[axis] < 300)
    weights, bias, type = weights_and_bias(g, x, shape, axis, as_input=g.chance(0.05))
    return g.op(name, [x, weights, bias], type, table)


@recipe("TRANSPOSE_CONV", REALS, ranks=(4,))
def transpose_conv(g, x, name):
    sizes, strides, padding = [g.int(1, 5), g.int(1, 5)], [g.int(1, 3), g.int(1, 3)], g.int(0, 1)
    if x.shape[1] == 1 and g.chance():
        strides[0], padding = 30_000, 1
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
    matrix = [x.shape[4], channels] if name == "CONV_3D" else [channels, x.shape[4]]
    weights = constant(float_weights(g, [*sizes, *matrix], math.prod(sizes) * x.shape[4]), F32)
    if name == "CONV_3D":
        return g.op(name, [x, weights, bias], F32, table)
    sides = [
        (n - 1) * stride + (size if padding else stride)
        for n, size, stride in zip(x.shape[1:4], sizes, strides, strict=True)
    ]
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
    # The reference kernels round the input of the other forms more coarsely than qopt does.
    require(shape[0] > 1 or name != "CONV_2D")
    if axis == 3 or name == "CONV_2D" or (axis == 0 and g.chance()):
        type = Type(np.int8, tuple(0.003 * g.factor(2) for _ in range(shape[axis])), 0, axis)
    if hasattr(op.options, "asymmetricQuantizeInputs"):
        op.options.asymmetricQuantizeInputs = True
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
    elif g.chance(0.1):
        sizes, padding = [g.pick(2, 40, 30_001) for _ in sizes], 0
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
