"""Brings every form of samples to one array for each input."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._types import Error, Tensor

Sample: TypeAlias = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
Samples: TypeAlias = (
    str
    | os.PathLike[str]
    | NDArray[Any]
    | Mapping[str, ArrayLike]
    | Iterable[Sample]
    | Callable[[], Iterable[Sample]]
)


def as_array(value: Any) -> NDArray[Any]:
    """Returns `value` as a dense array in this machine's byte order, copied only if need be."""
    array = np.asarray(value)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def is_path(samples: Samples) -> bool:
    """Returns whether the Driver reads these samples by itself."""
    if not isinstance(samples, str | os.PathLike):
        return False
    return not os.fspath(samples).lower().endswith((".h5", ".hdf5"))


def from_bytes(data: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    """Returns the value of `tensor` that has these bytes, whose number settles a dynamic extent."""
    shape = list(tensor.shape)
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    try:
        return np.frombuffer(data.tobytes(), tensor.dtype).reshape(shape)
    except ValueError as error:
        what = f"input '{tensor.name}', which is {tensor.dtype}{list(tensor.shape)}"
        raise Error([f"error: cannot take {data.nbytes} raw bytes for {what}"]) from error


def read_hdf5(
    path: str | os.PathLike[str], inputs: Sequence[Tensor]
) -> Iterator[list[NDArray[Any]]]:
    """Yields the samples of a file in which ONE keeps input j of sample i at /value/i/j."""
    try:
        import h5py
    except ImportError as error:
        raise Error([f"error: reading '{path}' needs the package h5py"]) from error
    with h5py.File(path, "r") as file:
        if "value" not in file:
            raise Error([f"error: '{path}' has no group /value"])
        is_raw = "rawData" in file["value"].attrs
        for number in sorted(file["value"], key=int):
            sample = file["value"][number]
            arrays = [sample[position][()] for position in sorted(sample, key=int)]
            if len(arrays) != len(inputs):
                counts = f"{len(arrays)} arrays for {len(inputs)} inputs"
                raise Error([f"error: sample {number} of '{path}' has {counts}"])
            yield list(map(from_bytes, arrays, inputs)) if is_raw else arrays


def name_inputs(sample: Any, forms: Sequence[Sequence[Tensor]]) -> Mapping[str, Any]:
    """Names the arrays of a sample, which holds the inputs of one of `forms`."""
    if isinstance(sample, Mapping):
        return sample
    if isinstance(sample, tuple) and [type(part) for part in sample] == [str, dict]:
        return name_inputs(sample[1], forms)  # A signature's key, and its inputs.
    for inputs in forms:
        if isinstance(sample, list | tuple) and len(sample) == len(inputs):
            return {tensor.name: value for tensor, value in zip(inputs, sample, strict=True)}
    if len(forms[-1]) != 1:
        raise Error([f"error: each sample must be a dict, or a list of {len(forms[-1])} arrays"])
    return {forms[-1][0].name: sample}


def stack(samples: Iterable[Any], *forms: Sequence[Tensor]) -> dict[str, NDArray[Any]]:
    """Collects the samples in temporary files, since they may not fit in memory."""
    with ExitStack() as cleanup:
        files, layout, count = {}, None, 0
        for count, sample in enumerate(samples, 1):
            arrays = {name: as_array(x) for name, x in name_inputs(sample, forms).items()}
            found = {name: (x.dtype, x.shape) for name, x in arrays.items()}
            if any(x.dtype.hasobject or not x.size for x in arrays.values()):
                raise Error([f"error: sample {count - 1} is not made of numbers"])
            if layout is None:
                layout = found
                files = {name: cleanup.enter_context(tempfile.TemporaryFile()) for name in layout}
            if found != layout:
                raise Error([f"error: sample {count - 1} is {found}, but the first is {layout}"])
            for name, array in arrays.items():
                files[name].write(array.data)
        if layout is None:
            raise Error(["error: there are no samples"])
        for file in files.values():
            file.flush()
        return {
            name: np.memmap(files[name], dtype, "r", shape=(count, *shape))
            for name, (dtype, shape) in layout.items()
        }


def collect(
    samples: Samples, inputs: Sequence[Tensor], fed_back: Set[str]
) -> dict[str, NDArray[Any]]:
    """Returns arrays by name, whose first axis counts the samples.

    The samples may leave out the inputs whose names are in `fed_back`.
    """
    needed = [x for x in inputs if fed_back.isdisjoint([x.name, *x.aliases])]
    if isinstance(samples, str | os.PathLike):
        return stack(read_hdf5(samples, inputs), inputs)
    if isinstance(samples, Mapping):
        return {name: as_array(value) for name, value in samples.items()}
    if hasattr(samples, "__array__"):
        return {needed[0].name if needed else "": as_array(samples)}
    return stack(samples() if callable(samples) else samples, inputs, needed)
