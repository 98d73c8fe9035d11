"""Objects and libraries are what each platform's own toolchain expects."""

import platform
import re
import subprocess

import pytest
from test_convolutions import Network

import tools
from tools import qopt, qopt_error, run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    network = Network(0, "i8")
    x = network.input((1, 6, 6, 16))
    network.results.append(network.add(network.conv(x, 16, (3, 3)), x))
    return network.save(tmp_path_factory.mktemp("model") / "model.mlir")


@pytest.fixture
def read(model, tmp_path):
    """Compiles the model to a file, and returns what `llvm-readobj` says of that."""

    def compile_and_read(name, *flags):
        qopt("compile", model, *flags, "-o", tmp_path / name)
        return run("llvm-readobj-22", "--all", "-A", tmp_path / name).stdout

    return compile_and_read


@pytest.mark.parametrize(
    ("triple", "core", "abi"),
    [
        ("riscv64-linux-gnu", "-march=rv64gcv", "lp64"),
        ("riscv64-linux-gnu", "-march=rv64gcv", "lp64d"),
        ("arm-none-eabi", "-mcpu=cortex-m4", "soft"),
        ("arm-none-eabi", "-mcpu=cortex-m4", "hard"),
        ("arm-none-eabihf", "-mcpu=cortex-m55", "softfp"),
    ],
)
def test_the_abi_links_with_the_compilers(model, tmp_path, triple, core, abi):
    is_arm = triple.startswith("arm")
    cpu = [core.replace("-m", "--", 1)] if is_arm else []
    qopt("compile", model, f"--target={triple}", *cpu, f"--abi={abi}", "-o", tmp_path / "net.o")
    run("clang-22", f"--target={triple}", core, f"-m{'float-' * is_arm}abi={abi}", "-xc", "-c",
        "-", "-o", tmp_path / "main.o", input="float half(float x) { return x; }")  # fmt: skip
    run(
        "arm-none-eabi-ld" if is_arm else "ld.lld-22",
        "-r",
        "main.o",
        "net.o",
        "-o",
        "both.o",
        cwd=tmp_path,
    )


def test_soft_floats_use_no_float_register(model, tmp_path):
    flags = ["--target=arm-none-eabi", "--cpu=cortex-m55", "--abi=soft"]
    qopt("compile", model, *flags, "-o", tmp_path / "net.s")
    text = (tmp_path / "net.s").read_text()
    assert "smlad" in text and not re.search(r"^\tv", text, re.M)


def test_every_architecture_compiles_or_is_refused(model, tmp_path):
    listing = run("llc-22", "--version").stdout.split("Registered Targets:")[1]
    names = {"x86": "i686", "x86-64": "x86_64", "ppc32": "ppc", "ppc32le": "ppcle"}
    for name in re.findall(r"^ +(\S+) +-", listing, re.M):
        triple = names.get(name, name)
        result = subprocess.run(
            [tools.BIN / "qopt", "compile", model, f"--target={triple}", "-o", tmp_path / "net.o"],
            capture_output=True, text=True,
        )  # fmt: skip
        assert result.returncode in (0, 1) and "LLVM ERROR" not in result.stderr, triple
        assert result.returncode == 0 or triple != "xtensa"


@pytest.mark.parametrize(
    ("triple", "marks"),
    [
        ("x86_64-linux-gnu", ["IBT, SHSTK", ".eh_frame"]),
        ("aarch64-linux-gnu", ["BTI, GCS", ".eh_frame"]),
        ("riscv64-linux-gnu", [".eh_frame"]),
        ("x86_64-windows-msvc", [".pdata"]),
        ("aarch64-windows-msvc", [".pdata"]),
        ("armv5te-linux-gnueabi", ["CPU_unaligned_access\n        Description: Not Permitted"]),
    ],
)
def test_notes_and_unwind_tables(read, triple, marks):
    text = read("net.obj" if "windows" in triple else "net.o", f"--target={triple}")
    assert all(mark in text for mark in marks)


def test_android_avoids_the_erratum_of_the_cortex_a53(model, tmp_path):
    qopt("compile", model, "--target=aarch64-linux-android", "-o", tmp_path / "net.ll")
    assert "+fix-cortex-a53-835769" in (tmp_path / "net.ll").read_text()


def test_shared_libraries(read, tmp_path):
    text = read("libnet.so", "--target=x86_64-linux-android")
    assert "soname: [libnet.so]" in text
    assert set(re.findall(r"PT_LOAD.*?Alignment: (\d+)", text, re.S)) == {"16384"}
    for triple in ("arm64-apple-macos", "x86_64-apple-macos11", "arm64-apple-ios15"):
        assert "_model_run" in read("libnet.dylib", f"--target={triple}")
        names = run("llvm-otool-22", "-L", tmp_path / "libnet.dylib").stdout
        assert "@rpath/libnet.dylib" in names and "libSystem" in names


def test_a_library_of_another_platform_is_refused(model, tmp_path):
    for triple, name in (("x86_64-linux-gnu", "net.dylib"), ("arm64-apple-macos", "net.so")):
        assert "only" in qopt_error("compile", model, f"--target={triple}", "-o", tmp_path / name)


@pytest.mark.parametrize("target", ["n1", "v2", "rvv", "x60", "x280", "m4", "m55"])
def test_assembly_assembles(model, tmp_path, target):
    triple = tools.TARGETS[target][0].removeprefix("--target=")
    flags = [flag for flag in tools.TARGETS[target] if not flag.startswith("--features")]
    qopt("compile", model, *flags, "-o", tmp_path / "net.s")
    run(f"{triple}-as", "net.s", cwd=tmp_path)
    run("clang-22", f"--target={triple}", "-c", "net.s", cwd=tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the C library of x86-64")
@pytest.mark.parametrize(
    ("built_for", "runs_on", "status"),
    [
        ("x86-64-v3", "Nehalem", 1),
        ("x86-64-v3", "max,-xsave", 1),
        ("x86-64-v4", "max", 1),
        ("x86-64-v2", "qemu64", 1),
        ("x86-64-v3", "max", 0),
        ("x86-64", "qemu64", 0),
    ],
)
def test_init_fails_on_an_older_x86(model, tmp_path, built_for, runs_on, status):
    qopt("compile", model, f"--cpu={built_for}", "-o", tmp_path / "net.o")
    source = '#include "net.h"\nchar arena[64];\nint main() { return model_init(arena); }'
    run("clang-22", "-I.", "net.o", "-xc", "-", input=source, cwd=tmp_path)
    run("qemu-x86_64", "-cpu", runs_on, tmp_path / "a.out", status=status)
