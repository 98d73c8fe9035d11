"""Reads, edits and translates model files."""

import os
import sys
from pathlib import Path

import flatbuffers
import numpy as np
from lite_graph import schema

import tools

LITERT_PYTHON = os.environ.get("QOPT_LITERT_PYTHON", sys.executable)
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name[0] != "_"}


def parse(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def pack(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def op_names(data, graph=0):
    model = parse(data)
    codes = [model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[graph].operators]
    return [OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in codes]


def translate(folder, data, *flags, status=0):
    """Runs qopt-translate on bytes or text, and returns its output, or its message if it fails."""
    source, result = folder / "source", folder / "result"
    source.write_bytes(data.encode() if isinstance(data, str) else data)
    done = tools.run(tools.BIN / "qopt-translate", *flags, source, "-o", result, status=status)
    return done.stderr if status else result.read_bytes()


def import_text(folder, data):
    return translate(folder, data, "--import-tflite").decode()


def round_trip(folder, data, *flags, to="tflite"):
    return translate(folder, import_text(folder, data), f"--export-{to}", *flags)


def ask_litert(*arguments):
    return tools.run(LITERT_PYTHON, Path(__file__).with_name("litert_probe.py"), *arguments).stdout


def run_in_litert(folder, data, inputs):
    (folder / "litert.tflite").write_bytes(data)
    np.savez(folder / "litert_in.npz", *inputs)
    ask_litert("run", folder / "litert.tflite", folder / "litert_in.npz", folder / "litert_out.npz")
    return list(np.load(folder / "litert_out.npz").values())
