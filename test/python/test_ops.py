"""Every op, over its types and random shapes and attributes, against TensorFlow's kernels."""

import os

import pytest
from lite_graph import Graph, find_mismatches
from recipes import RECIPES, add_case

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
