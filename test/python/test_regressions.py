"""Graphs that a search or a fuzzer once broke qopt with."""

import numpy as np
import pytest
from lite_graph import Graph, Type, find_mismatches, ints, options
from recipes.layers import bias_option, weights_and_bias

import tools


def test_table_of_a_constant_code(tmp_path):
    """The clamp leaves the product one code, so the indices of the table's gather fold."""
    g = Graph(0)
    x = g.input(Type(np.int8, 0.05, 3), (1, 5, 33))
    y = g.op("MUL", [x, x], Type(np.int8, 0.05, 127), options("Mul", fusedActivationFunction=1))
    g.op("LOGISTIC", [y], Type(np.int8, 1 / 256, -128))
    assert not find_mismatches(g.ops, tmp_path, "rvv", guarded=True)


def test_stack_of_a_wide_epilogue_at_the_longest_vector(tmp_path):
    g = Graph(0)
    x = g.input(Type(np.int16, 1e-4), (1, 6, 9, 12))
    weights, bias, type = weights_and_bias(g, x, [130, 3, 3, 12], 0)
    g.op(
        "CONV_2D",
        [x, weights, bias],
        type,
        options("Conv2D", strideH=1, strideW=1, **bias_option(x)),
    )
    assert not find_mismatches(g.ops, tmp_path, "rvv", "--vlen=1024", guarded=True)


@pytest.mark.skipif("avx2" not in tools.TARGETS, reason="names an x86-64 CPU")
def test_padding_whose_bytes_are_all_ones(tmp_path):
    """The zero point 127 is stored as 255. LLVM did not finish with such a depthwise layer."""
    g = Graph(0)
    for channels, multiplier in [(3, 5), (15, 1), (8, 1)]:
        x = g.input(Type(np.int8, 0.05, 127), (1, 1, 1, channels))
        weights, bias, type = weights_and_bias(g, x, [1, 3, 3, channels * multiplier], 3)
        table = options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=multiplier)
        g.op("DEPTHWISE_CONV_2D", [x, weights, bias], type, table)
    assert not find_mismatches(g.ops, tmp_path, "host", "--optimize=memory")
    flags = ["--cpu=znver4", "--optimize=memory", "-o", tmp_path / "net.o"]
    tools.qopt("compile", tmp_path / "model.tflite", *flags)


def test_scales_whose_ratio_overflows(tmp_path):
    """Each code but the zero point saturates, and a NaN becomes the zero point."""
    (tmp_path / "model.mlir").write_text("""
        !huge = tensor<3x!quant.uniform<u8:f32, 1.0e30:7>>
        !tiny = tensor<3x!quant.uniform<u8:f32, 1.0e-40:9>>
        !both = tensor<6x!quant.uniform<u8:f32, 1.0e-40:9>>
        func.func @main(%x: !huge) -> (!both, !tiny, !tiny) {
          %joined = qopt.concatenation %x, %x {axis = 0} : (!huge, !huge) -> !both
          %table = qopt.tanh %x : (!huge) -> !tiny
          %reals = qopt.constant dense<[-1.0, 0x7FC00000, 1.0]> : tensor<3xf32>
          %folded = qopt.quantize %reals : (tensor<3xf32>) -> !tiny
          return %joined, %table, %folded : !both, !tiny, !tiny
        }""")
    results = tools.run_model(tmp_path / "model.mlir", {"x": np.uint8([[6, 7, 8]])})
    assert np.concatenate([y[0] for y in results.values()]).tolist() == [0, 9, 255] * 4


def test_fill_of_a_scalar(tmp_path):
    g = Graph(0)
    g.op("FILL", [ints([]), g.input(Type(np.int32), [])], Type(np.int32))
    assert not find_mismatches(g.ops, tmp_path, "host")


@pytest.mark.parametrize("target", ["host", "n1", "rvv"])
def test_slope_of_a_table_beside_a_pole(tmp_path, target):
    """The first segment of this logarithm rises by more than 16 bits hold."""
    g = Graph(0)
    codes = np.tile(np.arange(1, 300), (2, 1))
    g.op("LOG", [g.given(codes, Type(np.int16, 0.35))], Type(np.int16, 3e-4))
    assert not find_mismatches(g.ops, tmp_path, target)
