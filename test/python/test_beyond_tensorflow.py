"""Schemes and results for which TensorFlow is no oracle, against arithmetic written out here."""

import math
from dataclasses import replace

import numpy as np
import pytest
from lite_graph import SAMPLES, Graph, Type, constant, find_mismatches, ints, options
from recipes import F32, I32

import tools


def round_away(x):
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


def split_scale(real):
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    return (2**30, exponent + 1) if multiplier == 2**31 else (multiplier, exponent)


# Python's integers never overflow.
@np.vectorize
def round_twice(x, real):
    multiplier, shift = split_scale(real)
    high = ((int(x) << max(shift, 0)) * multiplier + 2**30) >> 31
    divisor = 2 ** max(-shift, 0)
    return int(math.copysign((2 * abs(high) + divisor) // (2 * divisor), high))


@np.vectorize
def round_wide(x, real):
    multiplier, shift = split_scale(real)
    return (int(x) * min((multiplier + 2**15) >> 16, 32767) + 2 ** (14 - shift)) >> (15 - shift)


def round_floating(x, real):
    return round_away(x * real)


def finish(values, type):
    codes = np.iinfo(type.dtype)
    return np.clip(values + type.zero, codes.min, codes.max)


def quantize(reals, type):
    return finish(round_away(np.float32(reals) / np.float32(type.scale)), type)


def centered(x):
    shape = [-1 if axis == x.type.axis else 1 for axis in range(x.rank)]
    return x.samples.astype(np.int64) - np.reshape(x.type.zero, shape)


def sum_products(name, x, w):
    """A 3x3 layer with `same` padding and a stride of 1; or, transposed, `valid` and 2."""
    if name == "FULLY_CONNECTED":
        return x.reshape(SAMPLES, -1, w.shape[1]) @ w.T
    _, _, height, width, _ = x.shape
    if name == "TRANSPOSE_CONV":
        sums = np.zeros((SAMPLES, 1, 2 * height + 1, 2 * width + 1, len(w)), np.int64)
        for i, j in np.ndindex(3, 3):
            sums[:, :, i : i + 2 * height : 2, j : j + 2 * width : 2] += x @ w[:, i, j].T
        return sums
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    taps = [(padded[:, :, i : i + height, j : j + width], w[:, i, j]) for i, j in np.ndindex(3, 3)]
    return sum(cells @ tap.T if name == "CONV_2D" else cells * tap for cells, tap in taps)


def add_layer(g, name, x, dtype, rounding, channels=19, fill=None):
    """Adds a layer whose weights have a scale, and if unsigned a zero point, for each channel."""
    depth = x.shape[-1]
    shape, axis, table = {
        "CONV_2D": ([channels, 3, 3, depth], 0, options("Conv2D", strideH=1, strideW=1)),
        "DEPTHWISE_CONV_2D": ([1, 3, 3, depth], 3,
                              options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)),
        "TRANSPOSE_CONV": ([channels, 3, 3, depth], 0,
                           options("TransposeConv", strideH=2, strideW=2, padding=1)),
        "FULLY_CONNECTED": ([channels, depth], 0, options("FullyConnected")),
    }[name]  # fmt: skip
    scales = np.float32([g.factor(2) / 100 for _ in range(shape[axis])])
    zeros = tuple(g.int(0, 255) * (dtype == np.uint8) for _ in scales)
    type = Type(dtype, tuple(scales.tolist()), zeros, axis)
    weights = constant(np.full(shape, fill), type) if fill else g.constant(type, shape)
    bias_type = Type(np.int64 if x.kind == "qi16" else np.int32, tuple(scales * x.type.scale))
    bias = constant(g.random.integers(-9999, 9999, len(scales)), bias_type)

    sums = sum_products(name, centered(x), centered(weights)[0]) + bias.samples[0]
    result = g.type(x.kind, np.abs(sums).max() * x.type.scale / 50)
    factors = x.type.scale * scales.astype(np.float64) / result.scale
    inputs = [x, weights, bias]
    if name == "TRANSPOSE_CONV":
        inputs = [ints(sums.shape[1:]), weights, x, bias]
    g.op(name, inputs, result, table, expected=[finish(rounding(sums, factors), result)])


def add_layers(g):
    for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"):
        shape = [1, g.int(3, 7), g.int(3, 7), g.pick(3, 16, 21)]
        add_layer(g, name, g.input(g.type("qu8"), shape), np.uint8, round_twice)
        add_layer(g, name, g.input(g.type("qi16"), shape), np.int16, round_wide)

    # Sums that pass 32 bits.
    full = g.given(np.full((SAMPLES, 1, 70_000), 127), Type(np.int8, 0.5, -128))
    add_layer(g, "FULLY_CONNECTED", full, np.int8, round_twice, channels=2, fill=127)
    full = g.given(np.full((SAMPLES, 1, 3, 3, 80), -32768), Type(np.int16, 0.5))
    add_layer(g, "CONV_2D", full, np.int8, round_wide, channels=5, fill=-127)


def add_rescaling_moves(g, kind):
    """ONE and Arm NN give these ops' results a qparam of their own."""
    x, y = (g.input(g.type(kind), [1, 4, 6, 5]) for _ in range(2))
    type = g.type(kind)

    def moved(tensor):
        return finish(round_twice(centered(tensor), tensor.type.scale / type.scale), type)

    pads = [[0, 0], [1, 2], [0, 1], [0, 0]]
    padded = np.pad(moved(x), [[0, 0], *pads], constant_values=type.zero)
    g.op("PAD", [x, ints(pads)], type, expected=[padded])
    g.op("MAXIMUM", [x, y], type, expected=[np.maximum(moved(x), moved(y))])
    g.op("PACK", [x, y], type, options("Pack", valuesCount=2),
         expected=[np.stack([moved(x), moved(y)], 1)])  # fmt: skip
    table = options("Pool2D", filterHeight=2, filterWidth=2, strideH=2, strideW=2)
    windows = (SAMPLES, 1, 2, 2, 3, 2, 5)
    g.op("MAX_POOL_2D", [x], type, table, expected=[moved(x).reshape(windows).max((3, 5))])
    means = quantize(x.reals.reshape(windows).mean((3, 5)), type)
    g.op("AVERAGE_POOL_2D", [x], type, table, expected=[means], exact=False)


def add_float_fallbacks(g, kind):
    x = g.input(g.type(kind), [3, 11])
    whole = replace(g.type(kind), scale=1.0)
    g.op("FLOOR", [x], whole, expected=[quantize(np.floor(np.float32(x.reals)), whole)])
    type = Type(x.type.dtype, 1 / 255, np.iinfo(x.type.dtype).min * (kind == "qi8"))
    shares = np.exp(x.reals) / np.exp(x.reals).sum(-1, keepdims=True)
    g.op("SOFTMAX", [x], type, options("Softmax", beta=1.0), expected=[quantize(shares, type)],
         exact=False)  # fmt: skip
    type = g.type(kind, 1)
    g.op("ADD", [x, x], type, options("Add", fusedActivationFunction=4),
         expected=[quantize(np.tanh(2 * x.reals), type)], exact=False)  # fmt: skip


def add_defined_results(g):
    for kind in ("qi8", "qu8", "qi16"):
        x, type = g.input(g.type(kind), [5, 33]), g.type(kind, 40)
        sums = round_twice(centered(x).sum(-1), x.type.scale / type.scale)
        g.op("SUM", [x, ints([1])], type, options("Reducer"), expected=[finish(sums, type)])

    lhs, rhs = g.input(F32, [3, 4, 5]), g.input(F32, [1, 4, 2])
    g.op("BATCH_MATMUL", [lhs, rhs], F32, options("BatchMatMul", adjX=True),
         expected=[lhs.samples.swapaxes(-1, -2) @ rhs.samples])  # fmt: skip

    table = g.input(F32, [4, 3])
    wild = g.given(np.array([[-1, 2, 4], [2**31 - 1, -(2**31), 0]]), I32)
    rows = np.take_along_axis(table.samples, np.clip(wild.samples, 0, 3)[..., None], 1)
    g.op("GATHER", [table, wild], F32, options("Gather"), expected=[rows])
    dropped = np.zeros((SAMPLES, 4), np.float32)
    dropped[0, 2] = dropped[1, 0] = 1
    positions, ones = g.given(wild.samples[..., None]), constant([1, 1, 1], F32)
    g.op("SCATTER_ND", [positions, ones, ints([4])], F32, expected=[dropped])

    type = Type(np.int8, 0.5, 3)
    odd = g.given(np.float32([[np.nan, np.inf], [-np.inf, 1e30]]))
    g.op("QUANTIZE", [odd], type, expected=[np.array([[3, 127], [-128, 127]])])
    x, zero = g.given(np.array([[2, 3], [4, 3]]), type), constant([3, 3], type)
    g.op("DIV", [x, zero], type, options("Div"), expected=[np.array([[-128, 3], [127, 3]])])

    for length, code in ((511, -127), (512, -128), (5000, -128)):
        flat = g.given(np.zeros((SAMPLES, length)), Type(np.int8, 0.1))
        g.op("SOFTMAX", [flat], Type(np.int8, 1 / 256, -128), options("Softmax", beta=1.0),
             expected=[np.full((SAMPLES, length), code)])  # fmt: skip


def add_quantized_weights(g):
    """Under a float input, weights stand for their real values."""
    for dtype in (np.int8, np.int16):
        scales = tuple(np.float32([g.factor(2) / np.iinfo(dtype).max for _ in range(7)]).tolist())
        x, weights = g.input(F32, [3, 20]), g.constant(Type(dtype, scales), [7, 20])
        reals = weights.samples[0] * np.array(scales)[:, None]
        if dtype == np.int16:
            g.op("FULLY_CONNECTED", [x, weights, None], F32, options("FullyConnected"),
                 expected=[x.samples @ reals.T])  # fmt: skip
        rows = g.given(np.array([[6, 0], [3, 3]]), I32)
        g.op("EMBEDDING_LOOKUP", [rows, weights], F32, expected=[reals[rows.samples]])


@pytest.mark.parametrize("target", ["reference", "host", "n1", "rvv"])
def test_other_schemes(target, tmp_path):
    g = Graph(list(tools.TARGETS).index(target))
    add_layers(g)
    for kind in ("qi8", "qu8", "qi16"):
        add_rescaling_moves(g, kind)
        add_float_fallbacks(g, kind)
    add_defined_results(g)
    add_quantized_weights(g)
    mismatches = find_mismatches(g.ops, tmp_path, target)
    assert not mismatches, "\n".join(mismatches)


def test_litert_rounds_fully_connected_in_floating_point(tmp_path):
    g = Graph(0)
    for kind in ("qi8", "qi16"):
        add_layer(g, "FULLY_CONNECTED", g.input(g.type(kind), [400, 3]), np.int8, round_floating)
    assert not find_mismatches(g.ops, tmp_path, "host", "--match=litert")
    assert len(find_mismatches(g.ops, tmp_path, "host")) == 2


@pytest.mark.parametrize("runtime", ["litert", "micro"])
def test_later_runtimes_multiply_scales_in_double_precision(runtime, tmp_path):
    g = Graph(0)
    x, y = (g.input(Type(np.int16, float(np.float32(s))), [20_000]) for s in (1e-3, 7e-4))
    type = Type(np.int16, float(np.float32(0.0213)))
    products = round_twice(centered(x) * centered(y), x.type.scale * y.type.scale / type.scale)
    g.op("MUL", [x, y], type, options("Mul"), expected=[finish(products, type)])
    assert not find_mismatches(g.ops, tmp_path, "host", f"--match={runtime}")
    assert find_mismatches(g.ops, tmp_path, "host")


def test_fft_is_as_accurate_as_float_allows(tmp_path):
    g = Graph(0)
    x = g.input(F32, [3, 1, 4096])
    spectrum = np.fft.rfft2(x.samples.astype(np.float64))
    y = g.op("RFFT2D", [x, ints([1, 4096])], Type(np.complex64), expected=[spectrum])
    g.op("COMPLEX_ABS", [y], F32, expected=[np.abs(spectrum)])
    assert not find_mismatches(g.ops, tmp_path, "host")
    (actual,) = np.load(tmp_path / "model.out.npz").values()
    error = np.linalg.norm(actual - np.abs(spectrum)) / np.linalg.norm(spectrum)
    assert error < 2 * np.finfo(np.float32).eps
