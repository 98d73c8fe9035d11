"""Builds kernel-level modules together with the values that NumPy gives for them."""

from dataclasses import dataclass

import numpy as np

import tools

ELEMENTS = {"bool": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
            "float32": "f32"}  # fmt: skip


def element_type(array):
    return ELEMENTS[array.dtype.name]


def tensor_type(array):
    return f"tensor<{''.join(f'{extent}x' for extent in array.shape)}{element_type(array)}>"


@dataclass
class Tensor:
    name: str
    value: np.ndarray

    @property
    def type(self):
        return tensor_type(self.value)


class Program:
    """One function that holds many cases, since each process and compilation costs time."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.inputs, self.lines, self.outputs = [], [], []

    def input(self, value):
        self.inputs.append(Tensor(f"%in{len(self.inputs)}", np.asarray(value)))
        return self.inputs[-1]

    def draw(self, shape, dtype):
        """An input of small whole numbers, whose sums are exact in any order."""
        low, high = {np.int8: (-128, 128), bool: (0, 2)}.get(dtype, (-9, 10))
        return self.input(self.random.integers(low, high, shape).astype(dtype))

    def emit(self, text, value):
        """Adds an op, in whose text RESULT stands for the type of `value`."""
        tensor = Tensor(f"%t{len(self.lines)}", np.asarray(value))
        self.lines.append(f"{tensor.name} = {text.replace('RESULT', tensor.type)}")
        return tensor

    def generic(self, loops, operands, result_map, body, value, start=None):
        """Adds a linalg.generic whose body sees %a, %b... and %out, and defines %r.

        `operands` pairs tensors with index lists. Loops not in `result_map` are reduced.
        """
        value = np.asarray(value)
        element = element_type(value)
        init = self.emit("tensor.empty() : RESULT", value)
        if start is not None:
            scalar = self.emit(f"arith.constant {start} : {element}", value)
            fill = f"linalg.fill ins({scalar.name} : {element}) outs({init.name} : RESULT)"
            init = self.emit(f"{fill} -> RESULT", value)
        indices = [index for _, index in operands] + [", ".join(result_map)]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({index})>" for index in indices)
        kinds = ", ".join('"parallel"' if loop in result_map else '"reduction"' for loop in loops)
        tensors = [tensor for tensor, _ in operands]
        ins = f"ins({', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)})"
        arguments = "".join(
            f"%{'abcd'[i]}: {element_type(t.value)}, " for i, t in enumerate(tensors)
        )
        return self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"{ins if tensors else ''} outs({init.name} : RESULT) {{\n"
            f"^bb0({arguments}%out: {element}):\n{body}\nlinalg.yield %r : {element}\n}} -> RESULT",
            value,
        )

    def output(self, label, tensor):
        self.outputs.append((label, tensor))

    def write(self, folder):
        results = [tensor for _, tensor in self.outputs]
        types = ", ".join(tensor.type for tensor in results)
        path = folder / "program.mlir"
        path.write_text(
            f"func.func @main({', '.join(f'{t.name}: {t.type}' for t in self.inputs)}) "
            f"-> ({types}) {{\n" + "\n".join(self.lines) + "\n"
            f"return {', '.join(tensor.name for tensor in results)} : {types}\n}}\n"
        )
        return path

    def run(self, folder, *flags):
        """Returns the outputs of `qopt run`."""
        inputs = {f"input{i}": tensor.value[None] for i, tensor in enumerate(self.inputs)}
        return [y[0] for y in tools.run_model(self.write(folder), inputs, *flags).values()]

    def check(self, results):
        for (label, tensor), result in zip(self.outputs, results, strict=True):
            np.testing.assert_array_equal(result, tensor.value, err_msg=label, strict=True)

    def check_guarded(self, folder, target, *flags):
        values = [tensor.value for tensor in self.inputs]
        data, results = tools.run_guarded(self.write(folder), values, target, *flags), []
        for _, tensor in self.outputs:
            like, size = tensor.value, tensor.value.nbytes
            results.append(np.frombuffer(data[:size], like.dtype).reshape(like.shape))
            data = data[size:]
        self.check(results)
