"""The cheap forms of 8-bit arithmetic against plain loops, on every pair of codes."""

import numpy as np
import pytest
from kernel_program import Program

import tools

TARGETS = ["host", "avx2", "a53", "n1", "rvv", "x280", "m55"]


def scale(real):
    fraction, exponent = np.frexp(real)
    return f"#qint.scale<{round(fraction * 2**31)}, {exponent}>"


def binary_op(random, name):
    zero_points = random.integers(-128, 128, 3)
    low = random.choice([-128, zero_points[2]])
    fields = dict(zip(["lhs_zero_point", "rhs_zero_point", "output_zero_point", "min", "max"],
                      [f"{value} : si32" for value in (*zero_points, low, 127)], strict=True))  # fmt: skip
    # Powers of two make ties, which are the hard case.
    size = 2.0 ** random.integers(-2, 2) * random.choice([1, random.uniform(0.5, 1)])
    if name == "mul":
        fields["scale"] = scale(size / 128)
    else:
        fields["lhs_scale"] = scale(0.5)
        fields["rhs_scale"] = scale(random.choice([0.25, random.uniform(0.01, 0.5)]))
        fields["output_scale"] = scale(size / 2**20)
    attributes = ", ".join(f"{key} = {value}" for key, value in fields.items())
    return f"qint.{name} %a, %b {{{attributes}}} : (i8, i8) -> i8"


@pytest.fixture(scope="module")
def arithmetic(tmp_path_factory):
    p = Program()
    codes = np.arange(-128, 128).astype(np.int8)
    x, y = p.input(codes), p.input(codes)
    for name in ["add", "sub", "mul"] * 6:
        body = f"%r = {binary_op(p.random, name)}"
        p.output(body, p.generic("ij", [(x, "i"), (y, "j")], "ij", body, np.outer(codes, codes)))
    for size in (2, 5, 21):
        short, body = p.draw([size], np.int8), f"%r = {binary_op(p.random, 'mul')}"
        p.output(body, p.generic("i", [(short, "i"), (short, "i")], "i", body, short.value))
    for function in ("math.exp %x", "math.tanh %x", "math.powf %x, %x", "math.sqrt %x"):
        body = f"""%x = qint.dequantize %a {{scale = 0.01 : f32, zero_point = -128 : si32}} : (i8) -> f32
            %y = {function} : f32
            %b = qint.quantize %y {{scale = 0.03 : f32, zero_point = -100 : si32}} : (f32) -> i8
            %r = {binary_op(p.random, "mul")}"""
        p.output(body, p.generic("i", [(x, "i")], "i", body, codes))
    expected = p.run(tmp_path_factory.mktemp("reference"), "--reference")
    for (_, tensor), value in zip(p.outputs, expected, strict=True):
        tensor.value = value
    return p


@pytest.mark.parametrize("target", TARGETS)
def test_arithmetic_on_codes(arithmetic, target, tmp_path):
    arithmetic.check(arithmetic.run(tmp_path, *tools.TARGETS[target]))


@pytest.mark.parametrize("target", ["host", "avx2", "n1"])
def test_products_of_byte_matrices(target, tmp_path):
    p = Program()
    cases = [(9, 8, 8, 0, 0), (20, 37, 9, -128, 127), (8, 70, 66, 5, 0), (33, 10, 131, 0, -7)]
    for m, n, k, lhs_zero, rhs_zero in cases:
        x, y = p.draw([2, m, k], np.int8), p.draw([k, n], np.int8)
        body = f"""%p = arith.constant {lhs_zero} : i32
            %q = arith.constant {rhs_zero} : i32
            %x = arith.extsi %a : i8 to i32
            %y = arith.extsi %b : i8 to i32
            %u = arith.subi %x, %p : i32
            %v = arith.subi %y, %q : i32
            %m = arith.muli %u, %v : i32
            %r = arith.addi %out, %m : i32"""
        value = (x.value.astype(np.int32) - lhs_zero) @ (y.value.astype(np.int32) - rhs_zero) + 3
        operands = [(x, "b, m, k"), (y, "k, n")]
        p.output(f"{m} {n} {k}", p.generic("bmnk", operands, "bmn", body, value, 3))
    p.check_guarded(tmp_path, target)
