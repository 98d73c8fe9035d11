"""The commands, snippets, links and tables of the manual."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tools

DOCS = tools.ROOT / "docs"


def get_blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


@pytest.fixture
def options(tmp_path):
    (tmp_path / "examples").symlink_to(tools.ROOT / "examples")
    path = os.pathsep.join([str(tools.BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    package = str(tools.BIN.parent / "python")
    return {"cwd": tmp_path, "env": os.environ | {"PATH": path, "PYTHONPATH": package}}


@pytest.mark.parametrize("page", ["developing.md", "embedding.md", "formats.md", "tosa.md"])
def test_commands(page, options):
    blocks = get_blocks(page, "sh")
    assert blocks
    tools.run("bash", "-euo", "pipefail", "-c", "".join(blocks), **options)


def test_from_the_readme_to_a_board(options):
    """These pages go on from each other, with files of the user's own."""
    example, folder = tools.ROOT / "examples/fashion-mnist", options["cwd"]
    for name in ("model.tflite", "float.tflite"):
        (folder / name).symlink_to(example / "classifier.tflite")
    for name in ("samples.npz", "unseen.npz"):
        np.savez(folder / name, np.load(example / "calibration.npz")["image"][:20])
    np.save(folder / "labels.npy", np.zeros(20, int))
    blocks = get_blocks("../README.md", "sh")[1:]
    for page in (
        "quantizing.md",
        "runtimes.md",
        "accuracy.md",
        "deploying.md",
        "microcontrollers.md",
    ):
        blocks += get_blocks(page, "sh")
    output = tools.run("bash", "-euo", "pipefail", "-c", "".join(blocks), **options).stdout
    assert "output 0: ok" in output


def test_python(options):
    script = "".join(get_blocks("python.md", "python"))
    assert "error: " in tools.run(sys.executable, "-c", script, **options).stdout


@pytest.mark.parametrize("page", ["tutorial.md", "embedding.md", "qopt.md"])
def test_excerpts_are_from_tested_sources(page):
    folders = [
        "examples/out-of-tree",
        "examples/c-project",
        "examples/c-api",
        "include/qopt/Dialect",
    ]
    files = [file for folder in folders for file in (tools.ROOT / folder).rglob("*.*")]
    sources = "".join("".join(file.read_text().split()) for file in files)
    for block in get_blocks(page, "c|cpp|cmake|tablegen|mlir"):
        if block.startswith("func.func"):
            tools.run(tools.BIN / "qopt-opt", input=block)
        else:
            assert "".join(block.split()) in sources


def test_table_of_operators_is_current():
    script = tools.ROOT / "utils/list_operators.py"
    page = tools.run(sys.executable, script, tools.BIN / "qopt-translate").stdout
    assert page == (DOCS / "operators.md").read_text(), f"run {script}"


def test_reference_is_generated():
    for page, name in [("qopt-ops", "qopt.conv_2d"), ("qint-ops", "qint.rescale"),
                       ("passes", "-quantize-minmax"), ("QuantInterfaces", "getQParamRule")]:  # fmt: skip
        assert name in (tools.BIN.parent / "docs" / f"{page}.md").read_text()


def test_links_lead_somewhere():
    for page in [tools.ROOT / "README.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_folders_depend_only_on_earlier_layers():
    table = (DOCS / "developing.md").read_text().split("## Layers")[1]
    layers = re.findall(r"^\| `([\w/]+)` \|", table, re.M)

    def get_level(path):
        return next(level for level, layer in enumerate(layers) if path.startswith(layer))

    for root in (tools.ROOT / "lib", tools.ROOT / "include/qopt"):
        for file in (file for file in root.rglob("*") if file.suffix in (".h", ".cpp", ".td")):
            for header in re.findall(r'include "qopt/([^"]+)"', file.read_text()):
                assert get_level(header) <= get_level(str(file.relative_to(root))), (file, header)
