#!/usr/bin/env python3
"""Compares qopt's code with XNNPACK or CMSIS-NN: timed on the host, or else estimated."""

import argparse
import csv
import ctypes
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Core:
    triple: str
    flags: tuple[str, ...]
    peak_macs_per_cycle: float


CORES = {
    # QEMU 7.2 has no Zicond.
    "x60": Core("riscv64-linux-gnu", ("--cpu=spacemit-x60", "--features=-zicond"), 8.0),
    "x60+vmadot": Core(
        "riscv64-linux-gnu", ("--cpu=spacemit-x60", "--features=-zicond,+xsmtvdot"), 128
    ),
    "x280": Core("riscv64-linux-gnu", ("--cpu=sifive-x280",), 14.2),
    "a53": Core("aarch64-linux-gnu", ("--cpu=cortex-a53",), 5.1),
    "a55": Core("aarch64-linux-gnu", ("--cpu=cortex-a55",), 15.5),
    "n1": Core("aarch64-linux-gnu", ("--cpu=neoverse-n1",), 32),
    "v2": Core("aarch64-linux-gnu", ("--cpu=neoverse-v2",), 128),
    "m4": Core("thumbv7em-none-eabihf", ("--cpu=cortex-m4",), 2),
    "m7": Core("thumbv7em-none-eabihf", ("--cpu=cortex-m7",), 2),
    "m55": Core("thumbv8.1m.main-none-eabihf", ("--cpu=cortex-m55",), 8),
    "m85": Core("thumbv8.1m.main-none-eabihf", ("--cpu=cortex-m85",), 8),
}


@dataclass(frozen=True)
class Result:
    model: str
    core: str
    # Microseconds on the host, and estimated cycles elsewhere.
    cost: float
    share_of_peak: float
    ratio: float | None = None


def run(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def align(array: Any) -> Any:
    """Returns the bytes of `array`, at the start of a cache line."""
    memory = np.zeros(array.nbytes + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: array.nbytes]
    aligned[:] = np.frombuffer(array.tobytes(), np.uint8)
    return aligned


def time_in_turns(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Returns the least time of each call. Taking turns gives each the same machine."""
    least = [float("inf")] * len(calls)
    deadline = time.perf_counter() + seconds
    repeats = 1
    while time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            call()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            least[index] = min(least[index], (time.perf_counter() - start) / repeats)
        repeats = max(1, int(1e-3 / max(least)))
    return least


@dataclass
class Benchmark:
    options: argparse.Namespace
    model: Path
    folder: Path

    def compile(self, output: str, *flags: str) -> dict[str, int]:
        """Returns the numbers that the header defines."""
        if self.options.keep_channels:
            flags += ("--keep-channels",)
        path = self.folder / output
        run(self.options.qopt, "compile", self.model, "--name=net", "-o", path, *flags)
        header = (self.folder / "net.h").read_text()
        return {name: int(n) for name, n in re.findall(r"#define NET_(\w+) (\d+)$", header, re.M)}

    def count_macs(self) -> int:
        table = run(self.options.qopt, "inspect", self.model)
        return sum(int(n.replace(",", "")) for n in re.findall(r"^total .* (\S+)$", table, re.M))

    def race(self, inputs: Sequence[Any] = ()) -> list[float]:
        """Returns the seconds of LiteRT and of qopt, on `inputs` or else on random ones."""
        peer = Interpreter(str(self.model), num_threads=1)
        peer.allocate_tensors()
        random = np.random.default_rng(0)
        inputs = list(inputs)
        for number, detail in enumerate(peer.get_input_details()):
            if number == len(inputs):
                is_float = np.dtype(detail["dtype"]).kind == "f"
                values = random.uniform(0, 1 if is_float else 127, detail["shape"])
                inputs.append(values.astype(detail["dtype"]))
            peer.set_tensor(detail["index"], inputs[number])
        peer.invoke()
        # LiteRT aligns its own tensors.
        inputs = [align(array) for array in inputs]
        outputs = [align(peer.get_tensor(detail["index"])) for detail in peer.get_output_details()]

        numbers = self.compile("net.so", f"--cpu={self.options.host_cpu}")
        memory = align(np.zeros(numbers["ARENA_BYTES"], np.uint8))
        arena = ctypes.c_void_p(memory.ctypes.data)
        library = ctypes.CDLL(str(self.folder / "net.so"))
        sources, results = (
            (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            for arrays in (inputs, outputs)
        )
        library.net_init(arena)
        return time_in_turns(
            [peer.invoke, lambda: library.net_run(sources, results, arena)], self.options.seconds
        )

    def time_on_host(self) -> Result:
        theirs, ours = self.race()
        share = self.count_macs() / ours / (self.options.host_peak * 1e9)
        return Result(self.model.stem, "host", ours * 1e6, share, theirs / ours)

    def estimate(self, name: str) -> Result:
        core, base = CORES[name], name.partition("+")[0]
        numbers = self.compile("net.o", f"--target={core.triple}", *core.flags)
        flags = [
            f"-D{role}_SIZES="
            + ",".join(str(numbers[f"{role}{n}_BYTES"]) for n in range(numbers[f"{role}_COUNT"]))
            for role in ("INPUT", "OUTPUT")
        ]
        total = sum(n for name, n in numbers.items() if re.fullmatch(r"\w+PUT\d+_BYTES", name))
        flags.append(f"-DTOTAL_SIZE={total}")
        is_bare = core.triple.startswith("thumb")
        if is_bare:
            script = HERE.parent / "examples" / "cortex-m" / "an547.ld"
            flags += ["-ffreestanding", "-nostdlib", "-meabi", "gnu", f"-T{script}"]
        program = self.folder / "repeat"
        run("clang-22", f"--target={core.triple}", "-fuse-ld=lld", "-static", "-O1", *flags,
            f"-I{self.folder}", HERE / "repeat.c", self.folder / "net.o", "-o", program)  # fmt: skip
        emucost = HERE / "emucost" / "emucost"
        cost = json.loads(run(sys.executable, emucost, "--core", base, "--", program, "{runs}"))
        cycles = cost.get("cycles_with_caches") or cost.get("pipeline_cycles") or cost["cycles"]
        share = self.count_macs() / cycles / core.peak_macs_per_cycle
        with open(HERE / ("cmsis-nn.tsv" if is_bare else "xnnpack.tsv"), newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                if (row["model"], row["core"]) == (self.model.stem, base):
                    ratio = int(row["board_cycles"]) / cycles
                    return Result(self.model.stem, name, cycles, share, ratio)
        return Result(self.model.stem, name, cycles, share)


def describe(result: Result) -> str:
    cost = f"{result.cost:,.1f} µs" if result.core == "host" else f"{result.cost:,.0f} cycles"
    ratio = f"{result.ratio:.2f}x" if result.ratio else ""
    return f"| {result.core} | {result.model} | {cost} | {ratio} | {result.share_of_peak:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, help=".tflite files, or folders of them")
    add("--cores", default="host", help=f"a list of host,{','.join(CORES)}")
    add("--qopt", type=Path, default=HERE.parent / "build" / "bin" / "qopt")
    add("--keep-channels", action="store_true", help="compute dead channels too")
    add("--seconds", type=float, default=1.5, help="how long to time each model")
    add("--host-cpu", default="native", help="what qopt may assume of the host")
    add("--host-peak", type=float, default=236, help="the host's int8 peak, in GMAC/s")
    add("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    models = [
        model
        for path in options.models
        for model in (sorted(path.glob("*.tflite")) if path.is_dir() else [path])
    ]

    results: list[Result] = []
    print("| Core | Model | qopt | Against its peer | Share of int8 peak |\n|---|---|---|---|---|")
    for core in options.cores.split(","):
        for model in models:
            with tempfile.TemporaryDirectory() as folder:
                benchmark = Benchmark(options, model, Path(folder))
                result = benchmark.time_on_host() if core == "host" else benchmark.estimate(core)
            results.append(result)
            print(describe(result), flush=True)
        if ratios := [r.ratio for r in results if r.core == core and r.ratio]:
            print(f"| {core} | geometric mean | | {statistics.geometric_mean(ratios):.2f}x | |")
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=1))


if __name__ == "__main__":
    main()
