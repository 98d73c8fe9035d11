"""TOSA in and out, against upstream's own lowering of TOSA."""

import ctypes
import re

import numpy as np
import pytest
from lite_graph import Graph, agrees, get_inputs, get_outputs, serialize
from model_files import import_text
from recipes import RECIPES, add_case

import tools

LOWERING = """builtin.module(
    func.func(tosa-optional-decompositions, canonicalize, tosa-infer-shapes, tosa-make-broadcastable,
              tosa-to-linalg-named, tosa-to-linalg, tosa-to-arith{include-apply-rescale}),
    tosa-to-tensor, canonicalize,
    one-shot-bufferize{bufferize-function-boundaries
                       function-boundary-type-conversion=identity-layout-map},
    buffer-results-to-out-params{modify-public-functions}, convert-linalg-to-loops,
    expand-strided-metadata, lower-affine, convert-scf-to-cf, convert-math-to-llvm,
    convert-math-to-libm, finalize-memref-to-llvm, convert-arith-to-llvm, convert-cf-to-llvm,
    convert-func-to-llvm{use-bare-ptr-memref-call-conv}, reconcile-unrealized-casts)"""

# The builtins that have a form in TOSA, for each kind of data.
MOVES = """
    RESHAPE EXPAND_DIMS SQUEEZE TRANSPOSE REVERSE_V2 SPACE_TO_DEPTH DEPTH_TO_SPACE STRIDED_SLICE
    SPLIT SPLIT_V UNPACK CONCATENATION PACK PAD PADV2 TILE BROADCAST_TO FILL
"""
LAYERS = """
    ADD SUB MUL MAXIMUM MINIMUM RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU HARD_SWISH GELU
    ELU ABS EXP LOG RSQRT LOGISTIC TANH SQUARED_DIFFERENCE LESS GREATER_EQUAL EQUAL NOT_EQUAL SELECT
    CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D
    MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SUM MEAN REDUCE_MAX REDUCE_MIN SOFTMAX
"""
SUPPORTED = {
    "qi8": f"{MOVES} {LAYERS} DEQUANTIZE",
    "qi16": f"{MOVES} ADD SUB MUL RELU CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MEAN",
    "f32": f"{MOVES} {LAYERS} DIV POW SQRT SQUARE NEG FLOOR CEIL ROUND SIGN ADD_N QUANTIZE",
}
# These may differ by one code.
INEXACT = {"SOFTMAX", "QUANTIZE"}
INEXACT_IN_INT16 = {"CONV_2D", "FULLY_CONNECTED"}


def run_upstream(folder, tosa, inputs, like):
    """Validates and runs TOSA with upstream's tools. The outputs have the types of `like`."""
    validated = tools.run("mlir-opt-22", "--tosa-validate=strict-op-spec-alignment", input=tosa)
    lowered = tools.run("mlir-opt-22", f"--pass-pipeline={LOWERING}", input=validated.stdout)
    translate = ["mlir-translate-22", "--mlir-to-llvmir", "--allow-unregistered-dialect"]
    code = tools.run(*translate, input=lowered.stdout).stdout
    library = folder / "upstream.so"
    tools.run("clang-22", "-x", "ir", "-", "-w", "-shared", "-fPIC", "-o", library, "-lm",
              "-L/usr/lib/llvm-22/lib", "-lmlir_c_runner_utils", "-Wl,-rpath,/usr/lib/llvm-22/lib",
              input=code)  # fmt: skip
    main, outputs = ctypes.CDLL(str(library)).main, [np.zeros_like(y) for y in like]
    for sample in zip(*(x[:, None] for x in (*inputs, *outputs)), strict=True):
        main(*(x.ctypes.data_as(ctypes.c_void_p) for x in sample))
    return outputs


def build(kind, folder):
    graph = Graph(5)
    for recipe in RECIPES:
        if kind in recipe.kinds and recipe.name in SUPPORTED[kind].split():
            for _ in range(2):
                add_case(graph, recipe, kind)
    text = import_text(folder, serialize(graph.ops, get_outputs(graph.ops)))
    return graph.ops, tools.run(tools.BIN / "qopt-opt", "--convert-qopt-to-tosa", input=text).stdout


def find_mismatches(ops, outputs, inexact=()):
    producers, mismatches = {y: op for op in ops for y in op.outputs}, []
    for y, got in zip(get_outputs(ops), outputs, strict=True):
        y.exact = y.exact and producers[y].name not in inexact and y.kind != "f32"
        if not agrees(y, got.view(y.type.dtype)):
            mismatches.append(str(producers[y]))
    return mismatches


@pytest.mark.parametrize("kind", SUPPORTED)
def test_export_of_each_op(kind, tmp_path):
    ops, tosa = build(kind, tmp_path)
    inputs = [np.ascontiguousarray(x.samples) for x in get_inputs(ops)]
    outputs = run_upstream(tmp_path, tosa, inputs, [y.samples for y in get_outputs(ops)])
    inexact = INEXACT | (INEXACT_IN_INT16 if kind == "qi16" else set())
    assert not find_mismatches(ops, outputs, inexact)


def test_import_of_each_float_op(tmp_path):
    ops, tosa = build("f32", tmp_path)
    (tmp_path / "model.mlir").write_text(tosa)
    inputs = {f"t{number}": x.samples for number, x in enumerate(get_inputs(ops))}
    outputs = tools.run_model(tmp_path / "model.mlir", inputs, "--reference").values()
    assert not find_mismatches(ops, outputs, INEXACT)


def test_network_is_quantized_for_a_tosa_consumer(tmp_path):
    source = tmp_path / "float.mlir"
    source.write_text((tools.ROOT / "examples/network.tosa.mlir").read_text())
    images = np.random.default_rng(0).normal(size=(64, 1, 7, 7, 2)).astype(np.float32)
    real = tools.run_model(source, {"image": images})["shares"]
    target = ["mlir-opt-22", "--tosa-attach-target=profiles=pro_fp extensions=int16", source]
    expected = run_upstream(tmp_path, tools.run(*target).stdout, [images], [real])[0]
    np.testing.assert_allclose(real, expected, atol=1e-5)

    for name in ("int8.mlir", "int8.tosa.mlir"):
        tools.qopt("quantize", source, "--calib", source.with_suffix(".in.npz"), "--scheme=int8",
                   "--io-type=quantized", "-o", tmp_path / name)  # fmt: skip
    tosa = (tmp_path / "int8.tosa.mlir").read_text()
    assert "xf32>" not in tosa
    scale, zero = map(float, re.search(r"scale = (\S+) .*?zero_point = (\S+)", tosa).groups())
    codes = np.clip(np.round(images / scale) + zero, -128, 127).astype(np.int8)
    ours = tools.run_model(tmp_path / "int8.mlir", {"image": codes})["shares"]
    (tmp_path / "integer").mkdir()
    assert np.array_equal(run_upstream(tmp_path / "integer", tosa, [codes], [ours])[0], ours)
    np.testing.assert_allclose((ours + 128.0) / 256, real, atol=0.04)
