"""Whatever a scheme makes of an op, the exported file runs in both runtimes and means the same."""

import numpy as np
import pytest
from lite_graph import Graph, get_inputs, get_outputs, interpret, serialize
from model_files import run_in_litert
from recipes import RECIPES, add_case

import tools


@pytest.fixture(scope="module")
def ops():
    graph = Graph(2)
    for recipe in RECIPES:
        if "f32" in recipe.kinds and recipe.stable and recipe.name != "QUANTIZE":
            add_case(graph, recipe, "f32")

    def is_plain(op):
        tensors = [x for x in (*op.inputs, *op.outputs) if x]
        return all(x.type.scale is None and x.role != "variable" for x in tensors)

    return [op for op in graph.ops if is_plain(op)]


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "one-uint8"])
def test_every_op(scheme, ops, tmp_path):
    source, result, data = tmp_path / "float.tflite", tmp_path / "out.tflite", tmp_path / "in.npz"
    source.write_bytes(serialize(ops, get_outputs(ops)))
    inputs = {f"t{number}": x.samples for number, x in enumerate(get_inputs(ops))}
    np.savez(data, **inputs)
    tools.qopt("quantize", source, "--calib", data, "--scheme", scheme, "--method=minmax",
               "--calibration=minmax", "--io-type=float", "-o", result)  # fmt: skip

    def in_tensorflow(model):
        return [y[0] for y in interpret(model, inputs.values(), optimized=True)]

    def in_litert(model):
        return run_in_litert(tmp_path, model, [x[0] for x in inputs.values()])

    producers, wrong = {y: op for op in ops for y in op.outputs}, []
    for run in (in_tensorflow, in_litert):
        before, after = run(source.read_bytes()), run(result.read_bytes())
        for y, real, got in zip(get_outputs(ops), before, after, strict=True):
            if y.kind == "f32" and not np.abs(got - real).mean() <= 0.05 * np.abs(y.samples).max():
                wrong.append(f"{run.__name__}: {producers[y]}")
    assert not wrong
