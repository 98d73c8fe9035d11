"""Writes small valid inputs for each fuzzer into a folder of its name, under the given one."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import random_programs
from lite_graph import Graph, get_outputs, serialize
from onnx_cases import CASES
from onnx_models import collect_operator_tests, make_symbolic
from PIL import Image
from recipes import RECIPES, add_case
from test_images import MODES, draw

import tools

EXAMPLE = tools.ROOT / "examples" / "classifier.mlir"
MOST_MODEL_BYTES = 4096


def write_model(folder):
    graphs = [random_programs.generate(seed)[:4] for seed in range(300)]
    for seed, recipe in enumerate(RECIPES * 3):
        graph = Graph(seed)
        add_case(graph, recipe, graph.pick(*recipe.kinds))
        graphs.append(graph.ops)
    for number, ops in enumerate(filter(None, graphs)):
        if len(model := serialize(ops, get_outputs(ops))) <= MOST_MODEL_BYTES:
            (folder / f"{number}.tflite").write_bytes(model)
    # These bring control flow, state, signatures and Circle.
    for source in (tools.ROOT / "test").glob("**/*.mlir"):
        for number, part in enumerate(source.read_text().split("// -----")):
            for suffix in ("tflite", "circle"):
                path = folder / f"{source.stem}{number}.{suffix}"
                command = [tools.BIN / "qopt-translate", f"--export-{suffix}", "-o", path]
                subprocess.run(command, input=part.encode(), capture_output=True)


def write_onnx(folder):
    models = {name: model for name, model, _, _ in collect_operator_tests()}
    for name, (model, axes) in CASES.items():
        models |= {name: model, f"{name}_symbolic": make_symbolic(model, axes)}
    for name, model in models.items():
        if model.ByteSize() <= MOST_MODEL_BYTES:
            (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


def write_arrays(folder):
    x = np.arange(12).reshape(2, 3, 2)
    for code in ("?", "i1", ">i2", "u4", "i8", "f2", "f4", ">f8", "c8", "U1"):
        np.save(folder / f"{np.dtype(code).name}.npy", x.astype(code))
    np.save(folder / "fortran.npy", np.asfortranarray(x))
    np.savez(folder / "stored.npz", x=x.astype("f4"), labels=x[:, 0, 0])
    np.savez_compressed(folder / "packed.npz", x=np.asfortranarray(x), y=x[:, 0, 0])
    for encoding in ("utf-8-sig", "utf-16"):
        (folder / f"{encoding}.txt").write_text('list.txt\r\n"a b" c\\d.png\n', encoding)
    (folder / "labels.txt").write_text("1 2\n")


def write_image(folder):
    exif = Image.Exif()
    exif[0x112] = 6
    for suffix, modes in MODES.items():
        for mode in modes.split():
            draw(19, 18, mode).save(folder / f"{mode}.{suffix}", exif=exif)


def write_config(folder):
    layers = [{"name": "logits", "dtype": "int16", "granularity": "layer"},
              {"names": ["f*", "[l]og?ts"], "dtype": "float32", "alternate": {"b": ["x"]}}]  # fmt: skip
    defaults = {"default_quantization_dtype": "uint8", "default_granularity": "channel"}
    configs = [{"layers": layers}, defaults, {"layers": layers[:1], "alternate": {"a": layers}}]
    for number, config in enumerate(configs):
        (folder / f"{number}.json").write_text(json.dumps(config))


def write_statistics(folder):
    data, model = folder.parent / "sample.npy", folder.parent / "quantized.mlir"
    for number, value in enumerate([1, -1e4, -1e30]):
        np.save(data, np.float32([0, value] * 16).reshape(2, 4, 4, 1))
        statistics = f"--save-statistics={folder / str(number)}.json"
        tools.qopt("quantize", EXAMPLE, "--calib", data, "--method=minmax", statistics, "-o", model)


if __name__ == "__main__":
    for write in (
        write_model,
        write_onnx,
        write_arrays,
        write_image,
        write_config,
        write_statistics,
    ):
        folder = Path(sys.argv[1], write.__name__.removeprefix("write_"))
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
