"""Tiled convolutions against plain loops, at sizes on both sides of every tile and vector."""

import random

import numpy as np
import pytest

from tools import TARGETS, qopt, run_guarded, run_model

TYPES = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64, "f32": np.float32}
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 63, 64, 65, 96, 129]
SIDES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 16, 17, 23, 33]


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, [*shape, element]))}>"


def dense(values, element):
    data = values.astype(TYPES[element]).tobytes().hex()
    return f'dense<"0x{data}"> : {tensor(values.shape, element)}'


def array(element, values):
    return f"array<{element}: {', '.join(map(str, values))}>"


class Network:
    """Independent chains of layers in one function. A value is (name, shape, zero point)."""

    def __init__(self, seed, element, run_time_share=0):
        self.run_time_share, self.spreads = run_time_share, [4, 40, 40, 40, 400]
        self.pick, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element, self.lines, self.arguments, self.results, self.inputs = (
            element,
            [],
            [],
            [],
            {},
        )

    def emit(self, text):
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def type(self, value):
        return tensor(value[1], self.element)

    def zero_point(self):
        return self.pick.choice([-128, -128, self.pick.randint(-128, 127)]) * (self.element == "i8")

    def finish(self, zero_point):
        info = np.iinfo(TYPES[self.element])
        low = self.pick.choice([info.min, info.min, zero_point])
        high = self.pick.choice([info.max, info.max, (info.max + zero_point) // 2])
        return f"output_zero_point = {zero_point} : si32, min = {low} : si32, max = {high} : si32"

    def input(self, shape):
        name, dtype = f"x{len(self.arguments)}", TYPES[self.element]
        self.arguments.append(f'%{name}: {tensor(shape, self.element)} {{qopt.name = "{name}"}}')
        if self.element == "f32":
            self.inputs[name] = self.numbers.normal(size=(2, *shape)).astype(dtype)
        else:
            info = np.iinfo(dtype)
            data = self.numbers.integers(info.min, info.max + 1, (2, *shape))
            data[1] = np.where(data[1] < 0, info.min, info.max)
            self.inputs[name] = data.astype(dtype)
        return f"%{name}", shape, self.zero_point()

    def operand(self, values, element):
        """A constant, or for `run_time_share` of the calls an argument with those values."""
        if not self.run_time_share or self.pick.random() >= self.run_time_share:
            return self.emit(f"arith.constant {dense(values, element)}")
        name = f"x{len(self.arguments)}"
        self.arguments.append(f'%{name}: {tensor(values.shape, element)} {{qopt.name = "{name}"}}')
        self.inputs[name] = np.stack([values, values]).astype(TYPES[element])
        return f"%{name}"

    def conv(self, x, outputs, taps=(1, 1), strides=(1, 1), dilations=(1, 1), groups=1, same=True):
        sizes, offsets = [], []
        for size, count, stride, dilation in zip(x[1][1:3], taps, strides, dilations, strict=True):
            extent = (count - 1) * dilation + 1
            padded = same or extent > size
            sizes.append(-(-size // stride) if padded else (size - extent) // stride + 1)
            offsets.append(max((sizes[-1] - 1) * stride + extent - size, 0) // 2 * padded)
        shape, window = (x[1][0], *sizes, outputs), (outputs, *taps, x[1][3] // groups)
        geometry = (
            f"strides = {array('i64', strides)}, dilations = {array('i64', dilations)}, "
            f"offsets = {array('i64', offsets)}"
        )
        gain = 1 / np.sqrt(np.prod(window[1:]))
        if self.element == "f32":
            w = self.operand(self.numbers.normal(size=window) * gain, "f32")
            b = self.operand(self.numbers.normal(size=outputs), "f32")
            clamp = self.pick.choice(
                ["", ", min = 0.0 : f32", ", min = 0.0 : f32, max = 2.0 : f32"]
            )
            name = self.emit(
                f"kernel.conv {x[0]}, {w}, {b} {{{geometry}{clamp}}} : ({self.type(x)}, "
                f"{tensor(window, 'f32')}, {tensor([outputs], 'f32')}) -> {tensor(shape, 'f32')}"
            )
            return name, shape, 0

        spread = self.pick.choice(self.spreads)
        weights = np.clip(self.numbers.normal(size=window) * spread, -128, 127).round()
        if spread < 4:
            weights = weights.clip(-8, 7)
        if self.pick.random() < 0.2:
            weights *= self.numbers.random(window) < 0.2
            weights[::3] = 0
        offset = self.pick.choice([0, 0, 0, self.pick.randint(-128, 127)])
        offset *= self.element == "i8" and spread >= 4
        wide, zero_point = self.element == "i16", self.zero_point()
        scales = (
            gain
            / (min(spread, 127) + abs(offset))
            * np.resize(
                self.numbers.uniform(0.3, 1.5, self.pick.choice([1, outputs, outputs])), outputs
            )
        )
        fractions, shifts = np.frexp(scales)
        sums = "i64" if wide else "i32"
        w = self.operand(weights, "i8")
        b = self.operand(self.numbers.normal(size=outputs) * 30 / scales, sums)
        name = self.emit(
            f"qint.conv {x[0]}, {w}, {b} {{{geometry}, input_zero_point = {x[2]} : si32, "
            f"weight_zero_points = {array('i32', [offset] * outputs)}, "
            f"multipliers = {array('i64', (fractions * 2**31).astype(np.int64))}, "
            f"shifts = {array('i32', shifts)}, "
            f"rounding = #qint.rounding<{'wide' if wide else 'double'}>, {self.finish(zero_point)}}}"
            f" : ({self.type(x)}, {tensor(window, 'i8')}, {tensor([outputs], sums)})"
            f" -> {tensor(shape, self.element)}"
        )
        return name, shape, zero_point

    def add(self, x, y):
        types, zero_point = f"({self.type(x)}, {self.type(y)}) -> {self.type(x)}", self.zero_point()
        if self.element == "f32":
            return self.emit(f"qopt.add {x[0]}, {y[0]} : {types}"), x[1], 0
        some = [self.pick.randrange(2**30, 2**31) for _ in range(2)]
        name = self.emit(
            f"qint.add {x[0]}, {y[0]} {{lhs_zero_point = {x[2]} : si32, "
            f"rhs_zero_point = {y[2]} : si32, lhs_scale = #qint.scale<{2**30}, 0>, "
            f"rhs_scale = #qint.scale<{some[0]}, -1>, "
            f"output_scale = #qint.scale<{some[1]}, {-19 if self.element == 'i8' else -14}>, "
            f"{self.finish(zero_point)}}} : {types}"
        )
        return name, x[1], zero_point

    def lookup(self, x):
        table = array("i8", self.numbers.integers(-128, 128, 256))
        return self.emit(f"qint.lookup {x[0]} {{table = {table}}} : {self.type(x)}"), *x[1:]

    def mean(self, x):
        shape = (x[1][0], 1, 1, x[1][3])
        name = self.emit(
            f"qint.average_pool {x[0]} {{window = {array('i64', x[1][1:3])}, "
            "strides = array<i64: 1, 1>, offsets = array<i64: 0, 0>, min = -128 : si32, "
            f"max = 127 : si32}} : ({self.type(x)}) -> {tensor(shape, 'i8')}"
        )
        return name, shape, x[2]

    def layer(self, x):
        choice, channels = self.pick.choice, x[1][3]
        window = {
            "taps": choice([(3, 3)] * 4 + [(1, 3), (3, 1), (2, 2), (5, 5), (4, 2), (1, 9)]),
            "strides": choice([(1, 1)] * 3 + [(2, 2), (2, 2), (1, 2), (3, 3)]),
            "dilations": choice([(1, 1)] * 6 + [(2, 2), (1, 3)]),
            "same": self.pick.random() < 0.8,
        }
        kind = choice(["pointwise"] * 3 + ["depthwise"] * 3 + ["dense"] * 2 + ["residual", "other"])
        if kind == "depthwise":
            return self.conv(x, channels, groups=channels, **window)
        if kind == "dense":
            return self.conv(x, choice(CHANNELS[:17]), **window)
        if kind == "residual":
            inner = self.conv(x, choice(CHANNELS), (3, 3) if channels < 20 else (1, 1))
            return self.add(x, self.conv(inner, channels))
        if kind == "other" and channels % 2 == 0:
            return self.conv(x, 2 * choice(CHANNELS[:12]), groups=2, **window)
        if kind == "other" and self.element == "i8":
            return self.lookup(self.conv(x, choice(CHANNELS), strides=window["strides"]))
        return self.conv(x, choice(CHANNELS))

    def chain(self):
        choice = self.pick.choice
        x = self.input((choice([1, 1, 1, 2]), choice(SIDES), choice(SIDES), choice(CHANNELS)))
        for _ in range(self.pick.randint(1, 4)):
            x = self.layer(x)
            if self.pick.random() < 0.15:
                self.results.append(x)
        if self.element == "i8" and self.pick.random() < 0.25:
            x = self.conv(self.mean(x), choice(CHANNELS))
        if x not in self.results:
            self.results.append(x)

    def fork(self):
        """A result that unlike layers read, each of which would choose another layout for it."""
        choice = self.pick.choice
        x = self.layer(self.input((1, choice(SIDES[3:]), choice(SIDES[3:]), choice(CHANNELS))))
        self.results.append(self.conv(x, x[1][3], (3, 3), groups=x[1][3]))
        self.results.append(self.conv(x, choice(CHANNELS)))
        self.results.append(self.layer(x))

    def large_chain(self):
        """Tensors that exceed a cache, so that layers run in bands of rows."""
        x = self.conv(self.input((1, 131, 141, 3)), 12, (3, 3), (2, 2))
        for strides in (1, 1), (2, 2):
            y = self.conv(self.conv(x, 68), 68, (3, 3), strides, groups=68)
            y = self.conv(y, 12)
            x = self.add(x, y) if y[1] == x[1] else y
        self.results.append(x)

    def save(self, path):
        types = [self.type(result) for result in self.results]
        named = ", ".join(f'{type} {{qopt.name = "y{n}"}}' for n, type in enumerate(types))
        path.write_text(
            f"func.func @main({', '.join(self.arguments)}) -> ({named}) {{\n"
            + "\n".join(self.lines)
            + f"\n  return {', '.join(result[0] for result in self.results)} : {', '.join(types)}\n}}"
        )
        return path


def check(network, folder, target, *flags):
    model = network.save(folder / "network.mlir")
    expected = run_model(model, network.inputs, "--reference")
    for sample in (0, 1) if target == "host" else (0,):
        data = run_guarded(model, [x[sample] for x in network.inputs.values()], target, *flags)
        for name, values in expected.items():
            want = values[sample]
            got, data = np.frombuffer(data[: want.nbytes], want.dtype), data[want.nbytes :]
            tolerance = 1e-4 if network.element == "f32" else 0
            np.testing.assert_allclose(got, want.ravel(), tolerance, tolerance, err_msg=name)


OPTIMIZED = [target for target in TARGETS if target != "reference"]


@pytest.mark.parametrize("target", OPTIMIZED)
@pytest.mark.parametrize(("element", "chains"), [("i8", 10), ("i16", 2), ("f32", 3)])
def test_small_layers(tmp_path, target, element, chains):
    network = Network(OPTIMIZED.index(target), element)
    for _ in range(chains):
        network.chain()
    check(network, tmp_path, target)


@pytest.mark.parametrize("target", OPTIMIZED)
@pytest.mark.parametrize(("element", "chains"), [("i8", 4), ("i16", 1), ("f32", 2)])
def test_weights_and_biases_given_at_run_time(tmp_path, target, element, chains):
    network = Network(50 + OPTIMIZED.index(target), element, run_time_share=0.6)
    for _ in range(chains):
        network.chain()
    check(network, tmp_path, target)


@pytest.mark.parametrize("target", OPTIMIZED)
def test_result_with_unlike_readers(tmp_path, target):
    network = Network(150 + OPTIMIZED.index(target), "i8")
    for _ in range(4):
        network.fork()
    check(network, tmp_path, target)


@pytest.mark.parametrize("element", ["i8", "i16", "f32"])
def test_stride_along_a_single_column(tmp_path, element):
    network = Network(2, element)
    network.results.append(network.conv(network.input((2, 7, 1, 8)), 32, strides=(1, 3)))
    check(network, tmp_path, "host")


@pytest.mark.parametrize("target", ["a53", "x60"])
def test_addition_in_strips_of_two_widths(tmp_path, target):
    network = Network(3, "i8")
    for _ in range(3):
        y = network.conv(network.input((1, 12, 12, 8)), 16, (2, 4), same=False)
        network.results.append(network.add(y, y))
    check(network, tmp_path, target)


@pytest.mark.parametrize("target", ["host", "n1", "x60"])
def test_bands_of_rows(tmp_path, target):
    network = Network(1, "i8")
    network.large_chain()
    check(network, tmp_path, target)


@pytest.mark.parametrize("target", ["a53", "rvv", "x60"])
def test_layers_deeper_than_the_cache(tmp_path, target):
    network = Network(OPTIMIZED.index(target), "i8")
    x = network.input((1, 9, 15, 35))
    network.results.append(network.add(x, network.conv(network.conv(x, 777), 35)))
    network.results.append(network.conv(network.input((2, 13, 19, 67)), 21, (3, 3), (1, 2)))
    check(network, tmp_path, target)


@pytest.mark.parametrize("target", ["host", "v2", "rvv"])
def test_smallest_arena(tmp_path, target):
    network = Network(100 + OPTIMIZED.index(target), "i8")
    for _ in range(4):
        network.chain()
    check(network, tmp_path, target, "--optimize=memory")


def explain(network, folder, target):
    return qopt("inspect", "--explain", network.save(folder / "network.mlir"), *TARGETS[target])


@pytest.mark.skipif("avx2" not in TARGETS, reason="needs x86-64")
def test_winograd(tmp_path):
    network = Network(4, "i8")
    for shape, outputs, same in [
        ((2, 7, 9, 16), 16, True),
        ((1, 8, 8, 20), 33, False),
        ((1, 5, 23, 64), 24, True),
        ((1, 75, 131, 32), 32, True),
    ]:
        x = network.conv(network.input(shape), shape[3], (3, 3), same=same)
        y = network.conv(x, outputs, (3, 3))
        network.results.append(network.add(x, y) if x[1] == y[1] else y)
    assert explain(network, tmp_path, "avx2").count("winograd") >= 6
    check(network, tmp_path, "avx2")


@pytest.mark.skipif("avx2" not in TARGETS, reason="needs x86-64")
def test_pairs_of_weights_that_would_saturate(tmp_path):
    network = Network(6, "i8")
    network.spreads = [34]
    # Only multiples of 8 channels are shuffled.
    for shape, taps in [
        ((1, 3, 9, 200), (1, 1)), ((2, 5, 11, 96), (2, 3)), ((1, 9, 6, 72), (5, 1)),
        ((1, 3, 9, 204), (1, 1)), ((2, 5, 11, 92), (2, 3)), ((1, 9, 6, 70), (5, 1)),
    ]:  # fmt: skip
        x = network.input(shape)
        for source in x, network.conv(x, shape[3], (1, 1)):
            network.results.append(network.conv(source, 41, taps))
    explanation = explain(network, tmp_path, "avx2")
    assert explanation.count("in pairs, with an excess") >= 3
    assert explanation.count("in shuffled pairs") >= 3
    check(network, tmp_path, "avx2")


@pytest.mark.parametrize("target", ["host", "a53", "n1", "rvv", "x60", "vmadot", "m55"])
@pytest.mark.parametrize("element", ["i8", "f32"])
def test_images_that_come_in_planes(tmp_path, target, element):
    network = Network(7, element)
    order = network.emit("qopt.constant dense<[0, 2, 3, 1]> : tensor<4xi32>")
    for (batch, *sides, channels), taps in [
        ((2, 9, 70, 3), (3, 3)),
        ((1, 5, 7, 2), (1, 1)),
        ((1, 33, 17, 4), (2, 5)),
    ]:
        planes, shape = network.input((batch, channels, *sides)), (batch, *sides, channels)
        types = f"({network.type(planes)}, tensor<4xi32>) -> {tensor(shape, element)}"
        image = network.emit(f"qopt.transpose {planes[0]}, {order} : {types}"), shape, planes[2]
        network.results.append(network.conv(image, 12, taps))
    remarks = explain(network, tmp_path, target)
    assert remarks.count("in the bands of the layer after it") == (0 if target == "m55" else 3)
    check(network, tmp_path, target)
