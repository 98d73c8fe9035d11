#!/usr/bin/env python3
"""Times one-op models of every op and type, in several shapes, against LiteRT on the host."""

import argparse
import importlib
import re
import statistics
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import speed

# The tests know how to build each op, with random attributes.
sys.path.append(str(speed.HERE.parent / "test" / "python"))
lite = importlib.import_module("lite_graph")
recipes = importlib.import_module("recipes")

# An op gets the first three of these that it takes.
SHAPES = [(1, 56, 56, 32), (1, 120, 160, 3), (200, 1000), (1, 14, 14, 384), (8, 100, 64),
          (4096, 24), (2, 8, 8, 8, 32), (1, 50, 32), (30000,)]  # fmt: skip
SLOW = 1.3

Case = tuple[str, Any]


def draw_cases(wanted: re.Pattern[str]) -> Iterator[Case]:
    """Yields the name of each case, and a graph of its op."""
    for recipe in recipes.RECIPES:
        for kind in recipe.kinds:
            shapes = [shape for shape in SHAPES if len(shape) in recipe.ranks]
            for shape in shapes[:3]:
                name = f"{recipe.name}.{kind}.{'x'.join(map(str, shape))}"
                g = lite.Graph(zlib.crc32(name.encode()))
                for _ in range(20 if wanted.search(name) else 0):
                    try:
                        recipe.apply(g, g.input(g.type(kind), shape))
                    except recipes.Unfit:
                        g.ops.clear()
                        continue
                    yield name, g
                    break


def draw_selections() -> Iterator[Case]:
    """The time of these ops goes by a count, which the recipes keep small."""
    f32, i32 = recipes.F32, recipes.I32
    for kind in "f32", "qi8":
        for rows, length, k in (1, 1000, 5), (1, 32000, 40), (1, 8400, 300), (64, 500, 100), (1, 4000, 4000):  # fmt: skip
            g = lite.Graph(k)
            x = g.input(g.type(kind), [rows, length])
            g.op("TOPK_V2", [x, lite.ints(k)], [x.type, i32])
            yield f"TOPK_V2.{kind}.{rows}x{length}.k{k}", g
    for boxes, count, least in (2000, 100, 0.0), (8400, 300, 0.99), (20000, 100, 0.5):
        g = lite.Graph(boxes)
        corners = g.random.random((lite.SAMPLES, boxes, 2))
        sizes = g.random.uniform(0.02, 0.3, corners.shape)
        inputs = [g.given(np.concatenate([corners, corners + sizes], -1), f32),
                  g.given(g.random.random((lite.SAMPLES, boxes)), f32), lite.ints(count),
                  lite.constant(0.5, f32), lite.constant(least, f32)]  # fmt: skip
        for version, more in ("V4", []), ("V5", [lite.constant(0.0, f32)]):
            g.ops.clear()
            name = f"NON_MAX_SUPPRESSION_{version}"
            g.op(name, inputs + more, [i32, *[f32] * len(more), i32])
            yield f"{name}.f32.{boxes}.k{count}", g


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression, such as 'MEAN.qi8'")
    add("--qopt", type=Path, default=speed.HERE.parent / "build" / "bin" / "qopt")
    add("--seconds", type=float, default=0.05, help="how long to time each model")
    add("--keep", type=Path, help="write the models and their inputs to this folder")
    options = parser.parse_args()
    options.keep_channels, options.host_cpu = True, "native"
    wanted = re.compile(options.pattern)

    ratios = []
    print("| Op, type and shape | LiteRT | qopt | Speedup |\n|---|---|---|---|")
    for cases in draw_cases(wanted), draw_selections():
        for name, g in cases:
            inputs = [x.samples[0] for x in lite.get_inputs(g.ops)]
            if not wanted.search(name):
                continue
            with tempfile.TemporaryDirectory() as folder:
                model = (options.keep or Path(folder)) / f"{name}.tflite"
                model.write_bytes(lite.serialize(g.ops, lite.get_outputs(g.ops)))
                np.savez(model.with_suffix(".npz"), *inputs)
                benchmark = speed.Benchmark(options, model, Path(folder))
                try:
                    theirs, ours = benchmark.race(inputs)
                except (RuntimeError, ValueError) as error:
                    print(f"LiteRT cannot run {name}: {error}", file=sys.stderr)
                    continue
            ratios.append(theirs / ours)
            print(f"| {name} | {theirs * 1e6:,.1f} µs | {ours * 1e6:,.1f} µs | {ratios[-1]:.2f} |",
                  flush=True)  # fmt: skip
    print(f"\n{sum(ratio < 1 / SLOW for ratio in ratios)} of {len(ratios)} are over {SLOW} times "
          f"slower; the geometric mean of the speedups is {statistics.geometric_mean(ratios):.2f}.")  # fmt: skip


if __name__ == "__main__":
    main()
