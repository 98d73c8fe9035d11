"""Quantizes random small models on awkward data, and checks the default on fresh samples.

Two things must hold: it is at most 1 dB below plain min/max, and with 64 or more distinct samples
the figure that it prints is within 3 dB of the true one.
"""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from small_models import Model, printed_sqnr, quantize, varying_sqnr

from tools import run_model

FRESH_SAMPLES = 4000
SOURCES = ["normal", "uniform", "classes", "rare kind", "offset", "unlike columns"]
ARRANGEMENTS = ["shuffled", "sorted", "periodic", "repeated", "few"]


class Source:
    """Draws vectors, each with the number of its class."""

    def __init__(self, random, kind, width):
        self.random, self.kind, self.width = random, kind, width
        self.centers = random.normal(0, 1, (random.integers(2, 7), width))
        self.offset = random.normal(0, 10, width) if kind == "offset" else np.zeros(width)
        unlike = kind == "unlike columns"
        self.scale = 10 ** random.uniform(-1.5, 1.5, width) if unlike else np.ones(width)

    def draw(self, count):
        classes = self.random.integers(len(self.centers), size=count)
        x = self.random.normal(0, 1, (count, self.width))
        if self.kind == "uniform":
            x = self.random.uniform(-1.7, 1.7, x.shape)
        elif self.kind in ("classes", "rare kind"):
            x = 0.6 * x + 0.8 * self.centers[classes]
        if self.kind == "rare kind":
            x[self.random.permutation(count)[: count // 40]] *= 3
        return (x * self.scale + self.offset).astype(np.float32), classes


def add_layer(model, random, name, x, width, activation="relu", source=None):
    """A first layer undoes the offsets and scales of its source, as training would have it."""
    weights = random.normal(0, np.sqrt(2 / x[1][1]), (width, x[1][1]))
    weights *= np.exp(random.normal(0, 0.4, (width, 1)))
    bias = random.normal(0, 0.2, width)
    if source:
        weights /= source.scale
        bias -= weights @ source.offset
    return model.dense(name, x, weights, activation, bias)


def add_body(model, random, source):
    x = add_layer(model, random, "first", model.inputs["x"], 32, source=source)
    for depth in range(random.integers(3)):
        x = add_layer(model, random, f"hidden{depth}", x, random.choice([16, 32, 64]))
    return x


def build_regressor(random, source, path):
    model = Model(x=(1, source.width))
    x, width = add_body(model, random, source), random.choice([1, 3, 6, 24])
    weights = random.normal(0, 0.3, (width, x[1][1]))
    if random.random() < 0.4:
        weights *= 10 ** random.uniform(-2, 2, (width, 1))
    bias = random.normal(0, 300, width) if random.random() < 0.4 else np.zeros(width)
    return model.save(path, model.dense("y", x, weights, bias=bias))


def build_classifier(random, source, path):
    """Its last layer is trained, to tell the source's classes apart."""
    model = Model(x=(1, source.width))
    x = add_body(model, random, source)
    samples, classes = source.draw(500)
    features = run_model(model.save(path, x), {"x": samples})["y"][:, 0].astype(np.float64)
    middle, spread = features.mean(0), features.std()
    features = (features - middle) / spread
    weights = random.normal(0, 0.1, (len(source.centers), x[1][1]))
    for _ in range(30):
        scores = np.exp(np.clip(features @ weights.T, -30, 30))
        error = scores / scores.sum(1, keepdims=True) - np.eye(len(weights))[classes]
        weights -= 0.2 * error.T @ features / len(features)
    logits = model.dense("logits", x, weights / spread, bias=-weights @ middle / spread)
    return model.save(path, model.op("softmax", "y", logits[1], logits))


def build_convolutional(random, source, path):
    model, side = Model(x=(1, source.width)), 8
    x = add_layer(model, random, "first", model.inputs["x"], 3 * side * side, "none", source)
    shape = (1, side, side, 3)
    x = model.op("reshape", "image", shape, x, model.constant(shape, np.int32))
    for depth, channels in enumerate([8, 16]):
        weights = random.normal(0, np.sqrt(2 / 9 / x[1][3]), (channels, 3, 3, x[1][3]))
        weights *= np.exp(random.normal(0, 0.6, (channels, 1, 1, 1)))
        bias, fused = random.normal(0, 0.2, channels), "activation = #qopt.activation<relu6>"
        x = model.op(
            "conv_2d", f"conv{depth}", (*shape[:3], channels), x, weights, bias, attributes=fused
        )
    x = model.op("mean", "pooled", (1, 16), x, model.constant([1, 2], np.int32))
    return model.save(path, add_layer(model, random, "y", x, 10, "none"))


def build_recurrent(random, source, path, is_fed_back):
    """A leaky unit, whose state is a variable or an input."""
    shape = (1, 16)
    model = Model(x=(1, source.width), **({"h": shape} if is_fed_back else {}))
    state = model.inputs["h"] if is_fed_back else model.read("h", shape)
    driven = add_layer(model, random, "first", model.inputs["x"], 16, "none", source)
    echo = model.dense("echo", state, random.normal(0, 0.15, (16, 16)))
    new = model.op("tanh", "new", shape, model.op("add", "sum", shape, driven, echo))
    leak = random.uniform(0.02, 0.6, 16)
    kept = model.op("mul", "kept", shape, state, 1 - leak)
    state = model.op("add", "next", shape, kept, model.op("mul", "taken", shape, new, leak))
    y = add_layer(model, random, "y", state, 4, "none")
    if is_fed_back:
        return model.save(path, y, next=state)
    model.assign("h", state)
    return model.save(path, y)


BUILDERS = {
    "regressor": build_regressor,
    "classifier": build_classifier,
    "convolutional": build_convolutional,
    "variable": lambda *arguments: build_recurrent(*arguments, is_fed_back=False),
    "feedback": lambda *arguments: build_recurrent(*arguments, is_fed_back=True),
}


def arrange(random, source, arrangement):
    """Returns calibration samples, and how many of them are distinct."""
    count = random.choice([64, 100, 256, 1024])
    if arrangement in ("few", "repeated"):
        count = random.integers(1, 21)
    x, classes = source.draw(count)
    if arrangement == "sorted":
        x = x[np.lexsort((x[:, 0], classes))]
    elif arrangement == "periodic":
        x = x[np.argsort(classes, kind="stable")].reshape(4, -1, source.width)
        x = x.transpose(1, 0, 2).reshape(count, -1)
    elif arrangement == "repeated":
        x = np.tile(x, (200 // count, 1))
    return x, count


@dataclass
class Trial:
    seed: int
    description: str
    distinct: int
    printed: float
    default: float
    minmax: float

    @property
    def faults(self):
        is_far = self.distinct >= 64 and abs(min(self.printed, 80) - min(self.default, 80)) > 3
        found = {
            "below min/max": self.default < self.minmax - 1,
            "printed too high": is_far and self.printed > self.default,
            "printed too low": is_far and self.printed < self.default,
        }
        return [name for name, holds in found.items() if holds]

    def __str__(self):
        return (
            f"seed {self.seed}, {self.description}, {self.distinct} distinct: printed"
            f" {self.printed:.1f}, true {self.default:.1f}, min/max {self.minmax:.1f}"
        )


def run_trial(seed, folder):
    random = np.random.default_rng(seed)
    kind, arrangement = list(BUILDERS)[seed % 5], ARRANGEMENTS[seed // 5 % 5]
    source = Source(random, random.choice(SOURCES), random.choice([4, 12, 48]))
    # The order of a sequence is part of its source.
    if kind in ("variable", "feedback") and arrangement in ("sorted", "periodic"):
        arrangement = "shuffled"
    model = BUILDERS[kind](random, source, folder / "model.mlir")
    samples, distinct = arrange(random, source, arrangement)
    usage = ["--feedback=next=h"] if kind == "feedback" else []
    fresh = {"x": source.draw(FRESH_SAMPLES)[0]}
    expected = run_model(model, fresh, *usage)["y"]

    def measure(*flags):
        result, summary = quantize(model, {"x": samples}, "--no-timing", *usage, *flags)
        return printed_sqnr(summary), varying_sqnr(expected, run_model(result, fresh, *usage)["y"])

    minmax = measure("--scheme=int8", "--method=minmax")[1]
    return Trial(seed, f"{kind}, {source.kind}, {arrangement}", distinct, *measure(), minmax)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also print the trials that hold")
    args = parser.parse_args()

    def run_in_new_folder(seed):
        with tempfile.TemporaryDirectory() as folder:
            return run_trial(seed, Path(folder))

    trials, faults = [], Counter()
    with ThreadPoolExecutor(2) as pool:
        for trial in pool.map(
            run_in_new_folder, range(args.first_seed, args.first_seed + args.trials)
        ):
            trials.append(trial)
            faults.update(trial.faults)
            if trial.faults or args.verbose:
                print(trial, *trial.faults, sep="; ", flush=True)
    ample = [trial for trial in trials if trial.distinct >= 64]
    gain = np.median([trial.default - trial.minmax for trial in trials])
    print(f"{len(trials)} trials, {len(ample)} with 64 or more distinct samples")
    print(f"median gain over min/max: {gain:.1f} dB; faults: {dict(faults) or 'none'}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
