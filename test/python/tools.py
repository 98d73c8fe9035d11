"""Runs the built tools, as a user would."""

import os
import platform
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QOPT_BUILD_DIR", ROOT / "build")) / "bin"

# The flags that select each target; `qopt run` emulates the foreign ones.
TARGETS = {
    "reference": ["--reference"],
    "host": [],
    "avx2": ["--cpu=x86-64-v3"],
    "sse2": ["--cpu=x86-64"],
    "a53": ["--target=aarch64-linux-gnu", "--cpu=cortex-a53"],
    "n1": ["--target=aarch64-linux-gnu", "--cpu=neoverse-n1"],
    "v2": ["--target=aarch64-linux-gnu", "--cpu=neoverse-v2"],
    "rvv": ["--target=riscv64-linux-gnu"],
    "x60": ["--target=riscv64-linux-gnu", "--cpu=spacemit-x60", "--features=-zicond"],
    "x280": ["--target=riscv64-linux-gnu", "--cpu=sifive-x280"],
}
if platform.machine() != "x86_64":
    del TARGETS["avx2"], TARGETS["sse2"]


def run(*command, status=0, **options):
    """Runs a program and checks its exit status."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == status, f"{words} gave {result.returncode}:\n{result.stderr[:4000]}"
    return result


def qopt(*arguments, **options):
    """Runs `qopt`, which must succeed, and returns what it prints."""
    return run(BIN / "qopt", *arguments, **options).stdout


def qopt_error(*arguments, **options):
    """Runs `qopt`, which must fail with status 1, and returns its message."""
    return run(BIN / "qopt", *arguments, status=1, **options).stderr


def run_model(model, inputs, *flags):
    """Returns the outputs of `qopt run` by name, in order. Arrays have a first axis of samples."""
    data, results = Path(model).with_suffix(".in.npz"), Path(model).with_suffix(".out.npz")
    np.savez(data, **inputs)
    qopt("run", model, "--input", data, "-o", results, *flags)
    with np.load(results) as file:
        return dict(file)


def run_guarded(model, inputs, target, *flags):
    """Runs one sample through the C interface, on a small stack and between guard pages.

    Returns the bytes of all outputs.
    """
    folder = Path(model).parent
    selection = TARGETS[target]
    triples = [flag for flag in selection if flag.startswith("--target=")]
    qopt("compile", model, "--name=net", "-o", folder / "net.o", *selection, *flags)
    header = (folder / "net.h").read_text()
    for role in ("INPUT", "OUTPUT"):
        count = int(header.split(f"NET_{role}_COUNT ")[1].split()[0])
        sizes = "".join(f"NET_{role}{index}_BYTES, " for index in range(count))
        (folder / f"{role.lower()}_sizes.inc").write_text(sizes)
    source = Path(__file__).with_name("guarded.c")
    program = folder / "guarded"
    run("clang-22", *triples, "-fuse-ld=lld", "-static", f"-I{folder}", source, folder / "net.o",
        "-o", program)  # fmt: skip

    emulator = []
    if triples and "aarch64" in triples[0]:
        emulator = ["qemu-aarch64", "-cpu", "max,pauth=off"]
    elif triples:
        bits = {"x60": 256, "x280": 512}.get(target, 1024)
        agnostic = "rvv_ta_all_1s=true,rvv_ma_all_1s=true"
        emulator = ["qemu-riscv64", "-cpu", f"rv64,v=true,vext_spec=v1.0,vlen={bits},{agnostic}"]
    data = b"".join(array.tobytes() for array in inputs)
    return subprocess.run([*emulator, program], input=data, capture_output=True, check=True).stdout
