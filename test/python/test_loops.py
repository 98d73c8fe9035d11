"""The vector emitter against NumPy, at sizes on both sides of every vector and tile."""

import itertools

import numpy as np
import pytest
from kernel_program import Program, element_type

import tools

SIZES = [1, 3, 7, 16, 17, 31, 63, 65, 127, 129, 300, 513]
COPY = {"i": "%r = arith.ori %a, %a : ", "f": "%r = arith.maximumf %a, %a : "}


def copy(p, loops, x, index, result_map, value):
    element = element_type(x.value)
    return p.generic(loops, [(x, index)], result_map, COPY[element[0]] + element, value)


def add_maps(p):
    table = p.random.integers(-128, 128, 256).astype(np.int8)
    lookup = f"%r = qint.lookup %a {{table = array<i8: {', '.join(map(str, table))}>}} : i8"
    for n in SIZES:
        x, y, z = p.draw([n], np.int8), p.draw([n], np.float32), p.draw([n], bool)
        looked_up = table[x.value.astype(int) + 128]
        p.output(f"lookup {n}", p.generic("i", [(x, "i")], "i", lookup, looked_up))
        body = "%f = arith.sitofp %a : i8 to f32\n%r = arith.select %c, %f, %b : f32"
        mixed = np.where(z.value, x.value.astype(np.float32), y.value)
        p.output(f"select {n}", p.generic("i", [(x, "i"), (y, "i"), (z, "i")], "i", body, mixed))
    for rows, columns in [(37, 2), (50, 3), (19, 8), (5, 21), (3, 70)]:
        x, y, z = (p.draw(shape, np.float32) for shape in ([rows, columns], [columns], [rows]))
        body = "%s = arith.addf %a, %b : f32\n%r = arith.cmpf olt, %s, %c : f32"
        value = x.value + y.value < z.value[:, None]
        operands = [(x, "i, j"), (y, "j"), (z, "i")]
        p.output(f"broadcast {columns}", p.generic("ij", operands, "ij", body, value))
    x, y = p.draw([13], np.int32), p.input(np.arange(1, 14, dtype=np.int32))
    body, value = "%r = arith.floordivsi %a, %b : i32", x.value // y.value
    p.output("division", p.generic("i", [(x, "i"), (y, "i")], "i", body, value))


def add_movement(p):
    shapes = [(2, 45), (45, 3), (4, 70), (70, 8), (18, 35), (16, 16), (67, 6)]
    for dtype, shape in itertools.product([np.int8, np.float32], shapes):
        x = p.draw(shape, dtype)
        p.output(f"transpose {shape} {dtype}", copy(p, "ij", x, "j, i", "ij", x.value.T.copy()))
    for dtype, step in itertools.product([np.int8, np.int32], [-1, 2, 3, 7, -2]):
        x = p.draw([abs(step) * 36 + 1], dtype)
        index = f"i * {step} + {0 if step > 0 else x.value.size - 1}"
        p.output(f"step {step} {dtype}", copy(p, "i", x, index, "i", x.value[::step]))
    x = p.draw([5, 19], np.int16)
    p.output("repeat", copy(p, "ij", x, "i floordiv 2, j", "ij", x.value.repeat(2, 0)))
    p.output("tile", copy(p, "ij", x, "i, j mod 19", "ij", np.tile(x.value, 3)))

    for dtype, columns in itertools.product([np.int8, np.float32], [1, 37]):
        data = p.draw([11, columns], dtype)
        rows = p.input(p.random.integers(0, 11, 21).astype(np.int32))
        body = f"""%row = arith.index_cast %a : i32 to index
                   %column = linalg.index 1 : index
                   %r = tensor.extract {data.name}[%row, %column] : {data.type}"""
        value = data.value[rows.value]
        p.output(f"gather {columns}", p.generic("ij", [(rows, "i")], "ij", body, value))


def add_reductions(p):
    widen = "%w = arith.extsi %a : i8 to i32\n%r = arith.addi %out, %w : i32"
    for shape, kept in itertools.product([(3, 5), (2, 67), (41, 3), (20, 130)], "ij"):
        x, y, axis = p.draw(shape, np.int8), p.draw(shape, np.float32), "ji".index(kept)
        total = x.value.sum(axis, np.int32) + np.int32(7)
        p.output(f"sum {shape} {kept}", p.generic("ij", [(x, "i, j")], kept, widen, total, 7))
        body, most = "%r = arith.maximumf %out, %a : f32", y.value.max(axis)
        p.output(f"max {shape} {kept}", p.generic("ij", [(y, "i, j")], kept, body, most, -99.0))

    x = p.draw([4, 40], np.int32)
    body, value = "%r = arith.subi %a, %out : i32", (x.value[:, 1::2] - x.value[:, ::2])
    value = value.sum(1, np.int32)
    p.output("in order", p.generic("ij", [(x, "i, j")], "i", body, value, 0))

    for channels, size in [(1, 2), (3, 3), (20, 3), (70, 4)]:
        x, window = p.draw([4 + size, 40 + size, channels], np.int8), p.draw([size, size], bool)
        taps = np.lib.stride_tricks.sliding_window_view(x.value, (size, size), (0, 1))
        operands = [(x, "y * 2 + i, x * 2 + j, c"), (window, "i, j")]
        body, value = "%r = arith.maxsi %out, %a : i8", taps[::2, ::2].max((3, 4))
        p.output(f"pool {channels}", p.generic("yxcij", operands, "yxc", body, value, -128))


def add_products(p):
    bodies = {
        np.float32: "%m = arith.mulf %a, %b : f32\n%r = arith.addf %out, %m : f32",
        np.int8: """%x = arith.extsi %a : i8 to i32\n%y = arith.extsi %b : i8 to i32
                    %m = arith.muli %x, %y : i32\n%r = arith.addi %out, %m : i32""",
    }
    sizes = [(1, 37, 70), (13, 70, 11), (7, 5, 67), (40, 98, 64)]
    for dtype, (m, n, k), across in itertools.product(bodies, sizes, [False, True]):
        x, y = p.draw([m, k], dtype), p.draw([n, k] if across else [k, n], dtype)
        wide = np.float32 if dtype is np.float32 else np.int32
        value = x.value.astype(wide) @ (y.value.T if across else y.value).astype(wide)
        operands = [(x, "m, k"), (y, "n, k" if across else "k, n")]
        product = p.generic("mnk", operands, "mn", bodies[dtype], value, wide(0))
        p.output(f"product {m} {n} {k} {dtype} {across}", product)


@pytest.fixture(scope="module")
def program():
    p = Program()
    for add in (add_maps, add_movement, add_reductions, add_products):
        add(p)
    return p


@pytest.mark.parametrize("target", ["reference", "host", "avx2", "a53", "rvv", "x280", "m55"])
def test_loops_are_exact_and_stay_inside_their_operands(program, target, tmp_path):
    program.check_guarded(tmp_path, target)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_give_the_same_values(threads, tmp_path):
    p = Program()
    x, y = p.draw([203, 150], np.float32), p.draw([150, 131], np.float32)
    body = "%m = arith.mulf %a, %b : f32\n%r = arith.addf %out, %m : f32"
    operands = [(x, "m, k"), (y, "k, n")]
    p.output("product", p.generic("mnk", operands, "mn", body, x.value @ y.value, 0.0))
    z = p.draw([1_000_003], np.float32)
    p.output("map", p.generic("i", [(z, "i")], "i", "%r = math.absf %a : f32", abs(z.value)))
    p.check(p.run(tmp_path, f"--threads={threads}"))
    tools.qopt("compile", tmp_path / "program.mlir", "-o", tmp_path / "program.ll")
    assert (tmp_path / "program.ll").read_text().count(".task(ptr %0, i64") >= 2
