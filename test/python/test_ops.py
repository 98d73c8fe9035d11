"""Every op, over its types and random shapes and attributes, against TensorFlow's kernels."""

import os

import numpy as np
import pytest
from lite_graph import DTYPES, SAMPLES, Graph, constant, find_mismatches, ints
from recipes import F32, I32, RECIPES, add_case

# A longer run asks for more rounds; each has its own seeds.
ROUNDS = int(os.environ.get("QOPT_TEST_ROUNDS", 1))
TARGETS = ["reference", "host", "n1", "rvv"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("round", range(ROUNDS))
def test_every_op(round, target, tmp_path):
    graph = Graph([round, TARGETS.index(target)])
    for recipe in RECIPES:
        for kind in recipe.kinds:
            add_case(graph, recipe, kind)
    mismatches = find_mismatches(graph.ops, tmp_path, target)
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("target", TARGETS)
def test_floats_of_every_magnitude(target, tmp_path):
    """The ops whose results are exact, on inputs and on constants, which fold."""
    g = Graph(0)
    edges = np.float32([0.1, 0.5, 3, *2.0 ** np.array([7, 8, 15, 16, 23, 31, 63]), 1e10, 1e30])
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    edges = np.concatenate([edges, -edges])

    def add(name, type, *arguments, expected=None):
        inputs = [g.given(np.stack([x] * SAMPLES)) for x in arguments]
        y = g.op(name, inputs, type, exact=True, expected=expected)
        g.op(name, list(map(constant, arguments)), type, exact=True, expected=[y.samples])

    infinities = np.float32([np.inf, -np.inf])
    x = np.concatenate([edges, infinities, np.float32([0])])
    for name in ("FLOOR", "CEIL", "ROUND", "SIGN"):
        add(name, F32, x)
    for kind in ("u8", "i16", "i32", "bool"):
        add("CAST", g.type(kind), x)
    for kind in ("i8", "i64"):  # Here TensorFlow overflows.
        limits = np.iinfo(DTYPES[kind])
        codes = [min(max(int(value), limits.min), limits.max) for value in edges]
        expected = [np.array([[*codes, 0]] * SAMPLES, limits.dtype)]
        add("CAST", g.type(kind), np.append(edges, np.float32("nan")), expected=expected)
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        add(name, F32, edges[:, None], np.append(edges, infinities))
    mismatches = find_mismatches(g.ops, tmp_path, target)
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("target", [*TARGETS, "m4"])
def test_sorting_extreme_and_equal_values(target, tmp_path):
    g = Graph(0)
    for kind in ("f32", "qi8", "qu8", "i32", "i64"):
        type = g.type(kind)
        if kind == "f32":
            edges = [-np.inf, -1e38, -1, -1e-30, -0.0, 0.0, 1e-30, 1, 1 + 2**-23, np.inf]
        else:
            least, most = np.iinfo(type.dtype).min, np.iinfo(type.dtype).max
            edges = [least, least + 1, least // 300, 0, 1, most // 300, most - 1, most]
        for length in (40, 700):
            x = g.given(g.random.choice(np.array(edges, type.dtype), (SAMPLES, 2, length)), type)
            g.op("TOPK_V2", [x, ints(length - 1)], [type, I32], exact=True)
    mismatches = find_mismatches(g.ops, tmp_path, target)
    assert not mismatches, "\n".join(mismatches)
