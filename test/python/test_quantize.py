"""Quantizing from the command line: schemes, calibration and protections."""

import json
import random
import re

import numpy as np
import pytest
from lite_graph import Graph, get_inputs, get_outputs, interpret, serialize
from model_files import parse
from recipes import RECIPES, add_case
from small_models import Model, outputs_of, quantize, sqnr

from tools import BIN, ROOT, qopt, qopt_error, run, run_model

CLASSIFIER = ROOT / "examples/fashion-mnist/classifier.tflite"
IMAGES = CLASSIFIER.with_name("calibration.npz")
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "scheme, least",
    {"uint8": 12, "int16x8": 28, "one-uint8": 12, "one-int16": 25, "armnn-s8": 12}.items(),
)
def test_schemes_on_a_real_model(scheme, least, tmp_path):
    result = tmp_path / "q.mlir"
    flags = ["--scheme", scheme, "--method=minmax"]
    qopt("quantize", CLASSIFIER, "--calib", IMAGES, *flags, "-o", result)
    run(BIN / "qopt-opt", f"--qopt-verify-quantized=scheme={scheme}", result)
    comparison = json.loads(qopt("compare", CLASSIFIER, result, "--data", IMAGES, "--json"))
    assert comparison["outputs"][0]["sqnr_db"] > least
    assert "float32" not in comparison["macs"]


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "uint8"])
def test_every_op_runs_in_tensorflow(scheme, tmp_path):
    graph, model = Graph(7), tmp_path / "model.tflite"
    for recipe in RECIPES:
        if "f32" in recipe.kinds:
            add_case(graph, recipe, "f32")
    inputs, outputs = [x.samples for x in get_inputs(graph.ops)], get_outputs(graph.ops)
    model.write_bytes(serialize(graph.ops, outputs))
    text = run(BIN / "qopt-translate", "--import-tflite", model).stdout
    names = re.findall(r'%arg\d+: [^{]*\{qopt.name = "([^"]*)"', text)
    samples = dict(zip(names, inputs, strict=True))
    result, _ = quantize(model, samples, "--scheme", scheme, "--method=minmax", name="q.tflite")

    theirs = interpret(result.read_bytes(), inputs, optimized=True)
    ours = run_model(result, samples).values()
    close = [
        sqnr(y.samples, a) > 20 and sqnr(y.samples, b) > 20
        for y, a, b in zip(outputs, theirs, ours, strict=True)
        if y.kind == "f32" and np.isfinite(y.samples).all() and y.samples.any()
    ]
    # Steps and poles, as in a floor or a logarithm, magnify any rounding.
    assert np.mean(close) > 0.9


def test_order_of_ops_does_not_matter_and_twice_is_once(tmp_path):
    shape, texts = (2, 4), []
    for seed in range(30):
        pick, model = random.Random(seed), Model(x=shape)
        values, size = [model.inputs["x"]], model.constant(shape, np.int32)
        start = model.constant([0, 0], np.int32)
        for number in range(20):
            a, b, name = pick.choice(values), pick.choice(values), f"t{number}"
            known = f"qopt.ranges = array<f64: {-pick.uniform(1, 3):f}, {pick.uniform(1, 3):f}>"
            kind, *operands = pick.choice(
                [("add", a, b), ("maximum", a, b), ("tanh", a), ("reshape", a, size), ("join",)]
            )
            if kind == "join":
                joined = model.op("concatenation", name + "j", (4, 4), a, b, attributes=known)
                kind, operands = "slice", [joined, start, size]
            values.append(model.op(kind, name, shape, *operands, attributes=known))
        everything = model.op("concatenation", "all", (40, 4), *values[1:])
        for _ in range(2):
            texts.append(model.save(tmp_path / "model.mlir", everything).read_text())
            pending, model.lines, defined = model.lines, [], {"%x"}
            while pending:
                line = pick.choice(pending)
                result, *used = re.findall(r"%\w+", line)
                if defined.issuperset(used):
                    pending.remove(line)
                    model.lines.append(line)
                    defined.add(result)

    def apply(scheme, text):
        flag = f"--quantize-minmax=scheme={scheme} range=x=-2:5"
        return run(BIN / "qopt-opt", "--split-input-file", flag, input=text).stdout

    for scheme in ("int8", "one-uint8"):
        once = apply(scheme, "\n// -----\n".join(texts))
        ops = [sorted(re.findall(r"qopt.names = .*", part)) for part in once.split("// -----")]
        assert texts[0] != texts[1] and len(ops) == len(texts) and len(ops[0]) > 20
        assert ops[0::2] == ops[1::2]
        assert apply(scheme, once) == once


@pytest.mark.parametrize("method", ["best", "minmax"])
@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("sentinel", [-1e4, -np.inf])
def test_masks(sentinel, is_input, method, tmp_path):
    shape, mask = (3, 6), np.float32([0, 0, 0, 0, sentinel, sentinel])
    model = Model(x=shape, mask=(6,)) if is_input else Model(x=shape)
    logits = model.op("add", "logits", shape, model.inputs["x"], model.inputs.get("mask", mask))
    path = model.save(tmp_path / "model.mlir", model.op("softmax", "y", shape, logits))
    samples = {"x": RANDOM.normal(0, 1, (32, *shape)), "mask": np.tile(mask, (32, 1))}
    expected, actual = outputs_of(path, quantize(path, samples, "--method", method)[0], samples)
    assert np.abs(expected - actual).max() < 0.03 and not actual[..., 4:].any()


def test_nan_and_infinity(tmp_path):
    model = Model(x=(1, 4))
    path = model.save(tmp_path / "model.mlir", model.op("abs", "y", (1, 4), model.inputs["x"]))
    clean = RANDOM.uniform(-3, 3, (16, 1, 4))
    spoiled = np.concatenate([np.full((1, 1, 4), np.nan), clean])
    result, summary = quantize(path, {"x": spoiled})
    assert "quant.uniform<i8" in result.read_text()
    assert sqnr(*outputs_of(path, result, {"x": clean})) > 38

    def refusal(samples, *flags):
        np.save(tmp_path / "bad.npy", samples)
        return qopt_error("quantize", path, "--calib", tmp_path / "bad.npy", *flags, "-o", result)

    assert "'x' held nothing but NaN" in refusal(spoiled[:1])
    assert "'x' was infinite" in refusal(clean * np.inf, "--scheme=one-uint8")


def test_statistics_merge_and_replace_data(tmp_path):
    images = np.load(IMAGES)["image"][:40]
    flags = ["quantize", CLASSIFIER, "--method=minmax", "--calibration=percentile"]

    def calibrate(name, samples, *more):
        np.save(tmp_path / "part.npy", samples)
        qopt(*flags, "--calib", tmp_path / "part.npy", *more, "-o", tmp_path / name)

    calibrate("whole.tflite", images, "--threads=3")
    calibrate("a.tflite", images[:25], "--save-statistics", tmp_path / "a.json")
    calibrate("b.tflite", images[25:], "--save-statistics", tmp_path / "b.json")
    loads = [f"--load-statistics={tmp_path / name}" for name in ("a.json", "b.json")]
    qopt(*flags, *loads, "-o", tmp_path / "merged.tflite")
    whole, merged, part = (tmp_path / f"{name}.tflite" for name in ("whole", "merged", "a"))
    assert whole.read_bytes() == merged.read_bytes() != part.read_bytes()


def test_passes_in_a_pipe(tmp_path):
    text = run(BIN / "qopt-translate", "--import-tflite", CLASSIFIER).stdout
    passes = [f"--qopt-calibrate=data={IMAGES}", "--quantize-minmax"]
    text = run(BIN / "qopt-opt", *passes, input=text).stdout
    run(BIN / "qopt-translate", "--export-tflite", "-o", tmp_path / "q.tflite", input=text)
    images = [np.load(IMAGES)["image"][:20, None].astype(np.float32)]
    expected, actual = (
        interpret(path.read_bytes(), images)[0] for path in (CLASSIFIER, tmp_path / "q.tflite")
    )
    assert 20 < sqnr(expected, actual) < 60


@pytest.mark.parametrize("flags", [[], ["--scheme=int8"], ["--scheme=int8", "--method=minmax"]])
def test_a_mask_that_no_sample_used_still_masks(flags, tmp_path):
    shape, model = (1, 8), Model(x=(1, 8), keep=(1, 8))
    model.inputs["keep"] = ("%bool_keep", shape)
    mask = model.op("select", "mask", shape, model.inputs["keep"], [0], [-np.inf])
    y = model.inputs["x"]
    for name in ("first", "second"):
        scores = model.dense(f"{name}/scores", y, np.eye(8) * 2)
        y = model.op("softmax", name, shape, model.op("add", f"{name}/sum", shape, scores, mask))
    path, x = model.save(tmp_path / "model.mlir", y), RANDOM.normal(0, 1, (64, *shape))
    result, _ = quantize(path, {"x": x, "keep": np.ones(x.shape, bool)}, *flags)
    padded = {"x": x, "keep": np.broadcast_to(np.arange(8) < 5, x.shape)}
    expected, actual = outputs_of(path, result, padded)
    assert np.abs(expected - actual).max() < 0.06 and not actual[..., 5:].any()


def test_a_product_with_a_constant_matrix_is_a_layer(tmp_path):
    model, matrix = Model(x=(2, 4, 16)), RANDOM.normal(0, 1, (16, 8))
    # One scale for the whole matrix would erase its last column.
    matrix[:, -1] /= 1000
    y = model.op("batch_matmul", "y", (2, 4, 8), model.inputs["x"], matrix)
    path, result = model.save(tmp_path / "model.mlir", y), tmp_path / "q.mlir"
    qopt("quantize", path, "--weights-only=int8", "-o", result)
    expected, actual = outputs_of(path, result, {"x": RANDOM.normal(0, 1, (8, 2, 4, 16))})
    assert 35 < sqnr(expected[..., -1], actual[..., -1]) < 60


def test_exported_weights_need_no_dequantize_per_channel(tmp_path):
    """TFLite Micro would use the first scale for every channel."""
    result, images = tmp_path / "q.tflite", [np.load(IMAGES)["image"][:20, None].astype(np.float32)]
    qopt("quantize", CLASSIFIER, "--weights-only=int8", "-o", result)
    tensors = parse(result.read_bytes()).subgraphs[0].tensors
    scales = [x.quantization.scale for x in tensors if x.quantization]
    assert {len(each) for each in scales if each is not None} == {1}
    expected, actual = (interpret(path.read_bytes(), images)[0] for path in (CLASSIFIER, result))
    assert 28 < sqnr(expected, actual) < 70


def test_the_message_without_samples_names_the_flag(tmp_path):
    assert "--calib" in qopt_error("quantize", CLASSIFIER, "-o", tmp_path / "q.tflite")


def test_the_pass_gives_the_bytes_of_the_command(tmp_path):
    np.save(tmp_path / "x.npy", np.load(IMAGES)["image"][:40])
    qopt("quantize", CLASSIFIER, "--calib", tmp_path / "x.npy", "-o", tmp_path / "command.tflite")
    text = run(BIN / "qopt-translate", "--import-tflite", CLASSIFIER).stdout
    text = run(BIN / "qopt-opt", f"--quantize=data={tmp_path / 'x.npy'}", input=text).stdout
    run(BIN / "qopt-translate", "--export-tflite", "-o", tmp_path / "pass.tflite", input=text)
    assert (tmp_path / "pass.tflite").read_bytes() == (tmp_path / "command.tflite").read_bytes()
