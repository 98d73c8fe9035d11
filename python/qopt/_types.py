"""The values that qopt takes, returns and raises."""

import html
import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from . import _native


class Error(Exception):
    """qopt could not do what was asked. `diagnostics` has each of its messages."""

    def __init__(self, diagnostics: list[str]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(text.removeprefix("error: ") for text in self.diagnostics)


class ModelWarning(UserWarning):
    """The work succeeded, but its result may not be what was hoped for."""


def tell(diagnostic: str) -> None:
    """Passes on a message of work that succeeded."""
    if diagnostic.startswith("warning: "):
        warnings.warn(diagnostic.removeprefix("warning: "), ModelWarning, stacklevel=3)
    else:
        print(diagnostic, file=sys.stderr)


@dataclass(frozen=True)
class Tensor:
    """An input or output. A dynamic extent is -1, and `scale` is 0 unless it is quantized."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float
    zero_point: int
    aliases: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """The error of one model against another. A notebook shows it as a report."""

    metrics: dict[str, Any]
    """What `qopt compare --json` prints."""
    tables: str = field(repr=False)
    page: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report, a page that needs no other file."""
        _native.write(path, self.page)

    def __str__(self) -> str:
        return self.tables

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.page)}" '
            'style="width: 100%; height: 720px; border: 0"></iframe>'
        )


@runtime_checkable
class OnnxModel(Protocol):
    """An `onnx.ModelProto`, without a need for that package."""

    def SerializeToString(self) -> bytes: ...


@runtime_checkable
class OnnxProgram(Protocol):
    """What `torch.onnx.export` returns."""

    @property
    def model_proto(self) -> OnnxModel: ...
