"""Machine code on the inputs that the compiler's proofs are about, against TensorFlow's kernels.

The inputs follow from the real scales and the signs of the weights alone, so a flaw in a proof
cannot keep its own counterexample away.
"""

import numpy as np
import pytest
from lite_graph import Graph, Type, constant, find_mismatches, options

import tools

OPTIMIZED = [target for target in tools.TARGETS if target != "reference"]
NONE, RELU = 0, 1


def add_layer(g, name, x, weights, scales, result, bias=0, activation=NONE):
    """Adds a layer that multiplies the sums of each channel by its entry of `scales`."""
    axis = 3 if name == "DEPTHWISE_CONV_2D" else 0
    scales = tuple(np.broadcast_to(np.float32(scales), weights.shape[axis]).tolist())
    table = options(name.title().replace("_", ""), fusedActivationFunction=activation)
    if name != "FULLY_CONNECTED":
        table.strideH = table.strideW = 1
    weights = constant(weights, Type(np.int8, scales, 0, axis))
    bias = constant(np.broadcast_to(bias, len(scales)), Type(np.int32, scales))
    return g.op(name, [x, weights, bias], result, table)


def spell(sums, depth, radix):
    """Returns codes whose products with the weights 1, radix, radix... add up to `sums`."""
    coarse, fine = np.divmod(sums, radix)
    parts = (coarse[:, None] + np.arange(depth - 1)) // (depth - 1)
    return np.column_stack([fine, parts])


@pytest.fixture(scope="module")
def steps():
    """Layers whose sums pass each step of each channel, three units to either side."""
    g = Graph(0)
    # Small weights lead to partial sums, which have a rescale of their own.
    for depth, radix, zero, activation in [
        (2, 127, -128, RELU), (3, 127, 5, NONE), (33, 127, 0, NONE), (16, 127, -77, RELU),
        (24, 9, -128, RELU), (40, 20, -100, RELU), (24, 9, 9, NONE),
    ]:  # fmt: skip
        reach = 126 * radix * (depth - 1)
        scales = np.float32(2 ** g.random.uniform(0, 2, 16) * 260 / reach)
        scales[::4] = 2 ** np.ceil(np.log2(scales[::4]))  # These have a tie at each step.
        if depth == 3:
            scales[:] = scales[1]
        thresholds = np.outer(np.arange(-128, 128) - zero - 0.5, 1 / np.unique(scales))
        sums = np.add.outer(np.round(thresholds).astype(int), np.arange(-3, 4)).ravel()
        codes = np.vstack(
            [spell(sums, depth, radix), np.full((1, depth), 127), np.full((1, depth), -128)]
        )
        codes = np.resize(codes, (2, 1, -(-len(codes) // 128), 64, depth))
        weights = np.tile([1] + [radix] * (depth - 1), (16, 1, 1, 1))
        x, result = g.given(codes, Type(np.int8, 1.0)), Type(np.int8, 1.0, zero)
        y = add_layer(g, "CONV_2D", x, weights, scales, result, activation=activation)
        lowest = zero if activation == RELU else -128
        assert all(len(np.unique(y.samples[..., c])) == 128 - lowest for c in range(16))
    return g.ops


@pytest.fixture(scope="module")
def extremes():
    """Layers whose partial sums are as large as they can be, in both directions."""
    g = Graph(1)
    # Runs of equal weights add up to just under, just at and just over what 16 bits can take.
    magnitudes = [15, 16, 17, 28, 29, 31, 32, 51, 52, 63, 64, 85, 86, 127, None]
    for name, side, shape in [
        ("CONV_2D", 12, (16, 1, 1, 40)), ("CONV_2D", 3, (16, 3, 3, 8)),
        ("DEPTHWISE_CONV_2D", 12, (1, 3, 3, 16)), ("DEPTHWISE_CONV_2D", 3, (1, 3, 3, 32)),
        ("FULLY_CONNECTED", 1, (32, 70)),
    ]:  # fmt: skip
        for magnitude in magnitudes[len(g.ops) % 2 :: 2] + [127]:
            signs = g.random.choice([-1, 1], shape[-1]) if g.chance() else np.ones(shape[-1], int)
            weights = signs * (magnitude or g.random.integers(0, 128, shape))
            weights = np.broadcast_to(weights, shape).copy()
            weights[1::2] *= -1
            codes = np.where([signs > 0, signs < 0], 127, -128).reshape(2, 1, 1, 1, -1)
            codes = np.broadcast_to(codes, (2, 1, side, side, shape[-1]))
            x = g.given(codes, Type(np.int8, 1.0, g.pick(-128, 0, 127)))
            channels = shape[3] if shape[0] == 1 else shape[0]
            scale = 100 / (255 * np.abs(weights).sum() / channels)
            y = add_layer(g, name, x, weights, scale, Type(np.int8, 1.0))
            assert 10 < np.abs(y.samples.astype(int)).max() < 127 or magnitude is None
    return g.ops


@pytest.fixture(scope="module")
def means():
    """Average pools whose sums lie at and beside each tie, up to the largest windows."""
    g = Graph(2)
    for dtype, counts in [
        (np.int8, [2, 3, 6, 7, 10, 14, 49, 4094, 4095, 4098]), (np.uint8, [6, 4093, 4094]),
        (np.int16, [2, 6, 10, 13, 14, 15, 18]),
    ]:  # fmt: skip
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        for count in counts:
            ties = np.linspace(least, most - 1, 255).astype(int) * count + count // 2
            sums = np.add.outer([-1, 0, 1], ties).ravel()
            codes = (sums + np.arange(count)[:, None]) // count
            x = g.given(np.broadcast_to(codes, (2, 1, 1, *codes.shape)), Type(dtype, 1.0))
            table = options("Pool2D", padding=1, filterHeight=1, filterWidth=count, strideH=1,
                            strideW=1)  # fmt: skip
            g.op("AVERAGE_POOL_2D", [x], x.type, table)
    return g.ops


@pytest.mark.parametrize("target", OPTIMIZED)
def test_every_tie_of_a_mean(means, target, tmp_path):
    assert not find_mismatches(means, tmp_path, target, guarded=True)


@pytest.mark.parametrize("target", OPTIMIZED)
def test_every_step_of_a_rescale(steps, target, tmp_path):
    assert not find_mismatches(steps, tmp_path, target)


@pytest.mark.parametrize("target", OPTIMIZED)
def test_largest_partial_sums(extremes, target, tmp_path):
    assert not find_mismatches(extremes, tmp_path, target)
