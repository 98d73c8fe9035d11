"""The numbers in qopt's schema and operator table, against the published schemas."""

import json
import re

import pytest
from model_files import ask_litert, translate

import tools

SCHEMA = re.sub("//.*", "", (tools.ROOT / "lib/Format/TFLite/Schema.fbs").read_text())


def camel(name):
    return name.title().replace("_", "")


@pytest.mark.parametrize("kind", ["tflite", "circle"])
def test_operator_table(kind, tmp_path):
    rows = json.loads(translate(tmp_path, "", "--list-builtins"))
    rows = [row for row in rows if row["code"] >= 0 or kind == "circle"]
    names = {row.get(key) for row in rows for key in ("options", "union")} - {None, ""}
    published = json.loads(ask_litert("describe", kind, "BuiltinOperator", *names))
    assert len(rows) > 150
    for row in rows:
        if kind == "circle" and row["name"] == "STABLEHLO_COMPOSITE":
            continue
        assert published["BuiltinOperator"][row["name"]] == row["code"]
        if not row.get("options"):
            continue
        assert published[row["union"]][row["options"]] == row["tag"], row["name"]
        for number, field in enumerate(row["fields"]):
            if field["name"]:
                name, default = published[row["options"]][str(number)]
                renamed = {"AdjointLhs": "AdjX", "AdjointRhs": "AdjY"}.get(name, name)
                assert (renamed, default) == (camel(field["name"]), field["default"]), row["name"]


def test_every_builtin_of_tflite_has_a_row(tmp_path):
    rows = json.loads(translate(tmp_path, "", "--list-builtins"))
    published = json.loads(ask_litert("describe", "tflite", "BuiltinOperator"))["BuiltinOperator"]
    missing = {name for name in published if not name.startswith("STABLEHLO")}
    assert missing - {row["name"] for row in rows} == {"PLACEHOLDER_FOR_GREATER_OP_CODES"}


@pytest.mark.parametrize("kind", ["tflite", "circle"])
def test_tables(kind):
    tables = {name: body for name, body in re.findall(r"table (\w+) {(.*?)}", SCHEMA, re.S) if body}
    published = json.loads(ask_litert("describe", kind, "TensorType", *tables))
    for table, body in tables.items():
        number = 0
        for name, type in re.findall(r"(\w+):(.*?);", body):
            number += type == "SparseIndexVector"  # A union has its tag first.
            if "deprecated" not in type:
                assert published[table][str(number)][0] == camel(name), table
            number += 1

    members = re.findall(r"[A-Z]\w+", re.search(r"enum TensorType.*?{(.*?)}", SCHEMA, re.S)[1])
    ours = {name: number for number, name in enumerate(members, -1)}
    circle_uint4 = ours.pop("CIRCLE_UINT4")
    if kind == "circle":
        ours["UINT4"] = circle_uint4
        del ours["INT2"], ours["BFLOAT16"]
    assert ours.items() <= published["TensorType"].items()
