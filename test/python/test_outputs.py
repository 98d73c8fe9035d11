"""An output is replaced whole or not at all, and the same input gives the same bytes."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tools

EXAMPLE = tools.ROOT / "examples" / "fashion-mnist"
MINMAX = "--calib data.npy --method minmax"
# Each command, and the files that it writes. Some write over their own input.
COMMANDS = {
    f"qopt quantize model.tflite {MINMAX} --save-config c.json -o model.tflite": "model.tflite c.json",
    f"qopt compile model.tflite {MINMAX} --save-config c.json -o net.o": "net.o net.h c.json",
    "qopt compile model.tflite --self-test -o net.a": "net.a net.h net_test.c",
    "qopt compile model.tflite -o net.so": "net.so net.h",
    "qopt run model.tflite --input data.npy -o data.npy": "data.npy",
    "qopt run model.tflite --input data.npy -o y.npz": "y.npz",
    "qopt run model.tflite --input data.npy --target aarch64-linux-gnu -o y.npz": "y.npz",
    "qopt-opt model.mlir --canonicalize -o model.mlir": "model.mlir",
    "qopt-translate --export-tflite model.mlir -o=model.tflite": "model.tflite",
}
# How the files of qopt 0.1.0 begin.
OLD_SOURCES = {
    "net.h": "/* The interface of a model compiled by qopt. */\n",
    "net_test.c": "/* Checks a model compiled by qopt on one stored sample, and times it. Link it\n",
}


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path):
    """Fills the folder with the inputs and with old outputs, and gives the command's words."""
    shutil.copy(EXAMPLE / "classifier.tflite", tmp_path / "model.tflite")
    np.save(tmp_path / "data.npy", np.load(EXAMPLE / "calibration.npz")["image"][:64])
    tools.run(tools.BIN / "qopt-translate", "--import-tflite", "model.tflite", "-o", "model.mlir",
              cwd=tmp_path)  # fmt: skip
    for name in COMMANDS[request.param].split():
        if not (tmp_path / name).exists():
            (tmp_path / name).write_text(OLD_SOURCES.get(name, "old"))
    tool, *words = request.param.split()
    return [tools.BIN / tool, *words]


def read_all(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def test_no_room(command, tmp_path):
    before = read_all(tmp_path)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = tools.run(*command, status=1, cwd=tmp_path, env=environment, preexec_fn=limit_files)
    assert "File too large" in result.stderr and "crashed" not in result.stderr
    assert read_all(tmp_path) == before


def test_links_are_followed_and_modes_kept(command, request, tmp_path):
    names = COMMANDS[request.node.callspec.params["command"]].split()
    (tmp_path / "real").mkdir()
    for name in names:
        (tmp_path / name).rename(tmp_path / "real" / name).chmod(0o600)
        (tmp_path / name).symlink_to(f"real/{name}")
    before = {path: path.stat().st_ino for path in (tmp_path / "real").iterdir()}
    tools.run(*command, cwd=tmp_path)
    assert all((tmp_path / name).is_symlink() for name in names)
    assert set((tmp_path / "real").iterdir()) == before.keys()
    for path, inode in before.items():
        assert path.stat().st_ino != inode and path.stat().st_mode & 0o777 == 0o600


def test_odd_links(tmp_path):
    command = [tools.BIN / "qopt-opt", tools.ROOT / "examples/classifier.mlir", "-o"]
    for link, target in {"first": "second", "second": "new", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    tools.run(*command, "first", cwd=tmp_path)
    assert (tmp_path / "new").read_text() == tools.run(*command, "/dev/stdout").stdout != ""
    assert "symbolic links" in tools.run(*command, "loop", status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize("name", OLD_SOURCES)
def test_a_handwritten_source_is_kept(name, tmp_path):
    (tmp_path / name).write_text("/* Calls a model compiled by qopt. */\n")
    before = read_all(tmp_path)
    command = ["compile", tools.ROOT / "examples/classifier.mlir", "--self-test", "-o", "net.o"]
    assert f"'{name}' was not written by qopt" in tools.qopt_error(*command, cwd=tmp_path)
    assert read_all(tmp_path) == before


ENDLESS = """
func.func @main(%x: tensor<i1>) -> tensor<i1> {
  %y = qopt.while %x ({
  ^bb0(%a: tensor<i1>):
    qopt.yield %a : (tensor<i1>) -> ()
  }, {
  ^bb0(%a: tensor<i1>):
    qopt.yield %a : (tensor<i1>) -> ()
  }) : (tensor<i1>) -> tensor<i1>
  return %y : tensor<i1>
}
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_killed_emulation_leaves_nothing(number, tmp_path):
    (tmp_path / "endless.mlir").write_text(ENDLESS)
    np.save(tmp_path / "x.npy", [True])
    before = read_all(tmp_path)
    command = ["run", "endless.mlir", "--input=x.npy", "-o", "y.npy", *tools.TARGETS["a53"]]
    with subprocess.Popen(
        [tools.BIN / "qopt", *command], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:  # fmt: skip
        while not Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(number)
        # QEMU holds the pipe open for as long as it lives.
        process.communicate(timeout=tools.HANG_SECONDS)
    assert process.returncode == -number
    assert read_all(tmp_path) == before


def test_bad_input(command, tmp_path):
    for name in ("model.tflite", "model.mlir"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    before = read_all(tmp_path)
    tools.run(*command, status=1, cwd=tmp_path)
    assert read_all(tmp_path) == before


def test_same_bytes_in_another_folder(command, tmp_path, tmp_path_factory):
    other = shutil.copytree(tmp_path, tmp_path_factory.mktemp("other") / 'a "b" é')
    before = read_all(tmp_path)
    for folder in (tmp_path, other):
        tools.run(*command, cwd=folder)
    assert read_all(tmp_path) == read_all(other) != before
    assert read_all(tmp_path).keys() == before.keys()


def test_a_side_file_that_fails_keeps_the_main_one(tmp_path):
    flags = ["--weights-only=int8", "-o", "net.o"]
    for config, message in [("missing/c.json", "No such file"), ("./net.h", "two outputs")]:
        command = ["compile", EXAMPLE / "classifier.tflite", *flags, f"--save-config={config}"]
        assert message in tools.qopt_error(*command, cwd=tmp_path)
        assert not read_all(tmp_path)
