"""Ops on constants fold to the values that TensorFlow computes."""

import numpy as np
from lite_graph import Graph, Op, Tensor, agrees, serialize
from model_files import import_text, parse, translate
from recipes import RECIPES, add_case

import tools

# The ops of shape arithmetic, and a few for each kind of folder.
MUST_FOLD = """
    ADD CAST CONCATENATION DEQUANTIZE EXPAND_DIMS FILL FLOOR_DIV GATHER GELU LESS MAXIMUM MEAN PACK
    POW QUANTIZE REDUCE_PROD RESHAPE REVERSE_V2 SLICE SPLIT SPLIT_V STRIDED_SLICE TILE TRANSPOSE
    UNPACK
""".split()


def test_folded_values(tmp_path):
    graph = Graph(3)
    for recipe in RECIPES:
        for kind in recipe.kinds:
            add_case(graph, recipe, kind)

    def first(x, role):
        return x and Tensor(x.type, x.samples[:1], role, x.exact)

    ops = [
        Op(op.name, [first(x, "constant") for x in op.inputs],
           [first(y, "value") for y in op.outputs], op.options)
        for op in graph.ops
        if all(x.role != "variable" for x in op.inputs if x)
    ]  # fmt: skip
    outputs = [(op, y) for op in ops for y in op.outputs]
    text = import_text(tmp_path, serialize(ops, [y for _, y in outputs]))
    fixed = tools.run(tools.BIN / "qopt-opt", "--qopt-fix-shapes", input=text).stdout
    model = parse(translate(tmp_path, fixed, "--export-circle"))

    folded = set()
    for (op, y), index in zip(outputs, model.subgraphs[0].outputs, strict=True):
        data = model.buffers[model.subgraphs[0].tensors[index].buffer].data
        if data is not None:
            assert agrees(y, np.frombuffer(data, y.type.dtype).reshape(y.samples.shape)), op
            folded.add(op.name)
    assert not set(MUST_FOLD) - folded
