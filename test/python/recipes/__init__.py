"""For each op, a recipe that applies it to a given tensor with random attributes and operands."""

from recipes import elementwise, layers, movement, reductions, sequences  # noqa: F401
from recipes.common import CHANNELS, F32, I32, RECIPES, Unfit, add_case, draw_shape

__all__ = ["CHANNELS", "F32", "I32", "RECIPES", "Unfit", "add_case", "draw_shape"]
