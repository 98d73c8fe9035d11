"""The list of recipes, and the draws that they share."""

from dataclasses import dataclass

import numpy as np
from lite_graph import SAMPLES, Type, constant

BYTES = ("qi8", "qu8")
CODES = (*BYTES, "qi16")
REALS = ("f32", *CODES)
PLAIN = ("f32", "i32")
DATA = (*REALS, "i32", "i64")
F32, I32, I64, BOOL = Type(np.float32), Type(np.int32), Type(np.int64), Type(np.bool_)

# On both sides of every tile and vector length.
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 130)


class Unfit(Exception):
    """The tensor, or the draw, does not suit the recipe."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass
class Recipe:
    name: str
    apply: object
    kinds: tuple
    ranks: tuple
    # Whether a small error in the input stays small, so that any value can be the input.
    stable: bool


RECIPES = []


def recipe(names, kinds, ranks=(1, 2, 3, 4), stable=True):
    def register(function):
        for name in names.split():
            RECIPES.append(
                Recipe(name, lambda g, x, name=name: function(g, x, name), kinds, ranks, stable)
            )
        return function

    return register


def draw_shape(g, rank):
    sides = [g.pick(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17) for _ in range(rank - 1)]
    if rank > 3:
        sides[0] = g.pick(1, 1, 1, 2)
    if rank > 4:
        return [min(side, 4) for side in sides] + [g.int(1, 9)]
    return [*sides, g.pick(*CHANNELS)][:rank]


def reach(x):
    return float(np.abs(x.reals).max())


def fused(g):
    return g.pick(0, 0, 1, 2, 3)


def rewrite(g, x, function):
    """Returns a new input whose real values are `function` of those of `x`."""
    values = function(x.reals)
    if x.type.scale is not None:
        codes = np.iinfo(x.type.dtype)
        values = np.clip(np.round(values / x.type.scale) + x.type.zero, codes.min, codes.max)
    return g.given(values, x.type)


def partner(g, x, type=None, broadcast=True):
    """Returns a second operand for `x`: an earlier value, a new input or a constant."""
    earlier = [
        y for op in g.ops[-6:] for y in (*op.inputs, *op.outputs)
        if y and y.role == "value" and y.kind == x.kind and y.shape == x.shape
        and type in (None, y.type) and (y.exact or not x.exact)
    ]  # fmt: skip
    if earlier and g.chance(0.8):
        return g.pick(*earlier)
    shape = x.shape
    if broadcast and g.chance():
        shape = [g.pick(1, extent) for extent in shape[g.int(0, x.rank) :]]
    type = type or g.type(x.kind, reach(x) * g.factor(g.pick(2, 2, 100)))
    return g.pick(g.input, g.constant)(type, shape)


def some_axes(g, x):
    axes = g.random.permutation(x.rank)[: g.int(1, x.rank)]
    return [int(axis) - g.pick(0, x.rank) for axis in axes]


def indices(g, bound, shape, type=None):
    type = type or g.pick(I32, I64)
    values = g.random.integers(0, bound, (SAMPLES, *shape))
    return g.given(values, type) if g.chance() else constant(values[0], type)


def fixed_type(kind, scale, zero):
    """Returns the type with this int8 qparam, or its counterpart."""
    return {"qi8": Type(np.int8, scale, zero), "qu8": Type(np.uint8, scale, zero + 128),
            "qi16": Type(np.int16, 2.0**-15), "f32": F32}[kind]  # fmt: skip


def add_case(g, recipe, kind):
    """Applies the recipe to a new input, drawing again until one fits."""
    for _ in range(500):
        try:
            return recipe.apply(g, g.input(g.type(kind), draw_shape(g, g.pick(*recipe.ranks))))
        except Unfit:
            continue
    raise AssertionError(f"no input suits {recipe.name} on {kind}")
