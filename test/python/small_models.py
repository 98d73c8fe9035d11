"""Small float models as MLIR text, and the error of their quantized forms."""

import re

import numpy as np

from tools import qopt, run_model


class Model:
    """Collects ops. A value is a pair of its name in the text and its shape."""

    def __init__(self, **inputs):
        self.lines, self.variables = [], []
        self.inputs = {name: (f"%{name}", shape) for name, shape in inputs.items()}

    @staticmethod
    def type(value):
        element = {"%int": "i32", "%boo": "i1"}.get(value[0][:4], "f32")
        return f"tensor<{''.join(f'{extent}x' for extent in value[1])}{element}>"

    def constant(self, values, dtype=np.float32):
        values = np.asarray(values, dtype)
        result = (f"%{values.dtype}_{len(self.lines)}", values.shape)
        data = f'dense<"0x{values.tobytes().hex()}">'
        self.lines.append(f"{result[0]} = qopt.constant {data} : {self.type(result)}")
        return result

    def op(self, kind, name, shape, *operands, attributes="", dtype="float"):
        """Operands that are not values become constants."""
        operands = [x if isinstance(x, tuple) else self.constant(x) for x in operands]
        result = (f"%{dtype}{len(self.lines)}", shape)
        self.lines.append(
            f"{result[0]} = qopt.{kind} {', '.join(x[0] for x in operands)}"
            f' {{qopt.names = ["{name}"]{attributes and ", " + attributes}}}'
            f" : ({', '.join(map(self.type, operands))}) -> {self.type(result)}"
        )
        return result

    def dense(self, name, x, weights, activation="none", bias=None):
        shape, fused = (x[1][0], len(weights)), f"activation = #qopt.activation<{activation}>"
        constants = [weights] if bias is None else [weights, bias]
        return self.op("fully_connected", name, shape, x, *constants, attributes=fused)

    def read(self, variable, shape):
        value = self.op("read_variable", variable, shape, attributes=f"variable = @{variable}")
        self.variables.append(
            f'qopt.variable {{sym_name = "{variable}", type = {self.type(value)}}}'
        )
        return value

    def assign(self, variable, x):
        self.lines.append(
            f"qopt.assign_variable {x[0]} {{variable = @{variable}}} : ({self.type(x)}) -> ()"
        )

    def save(self, path, y, **others):
        def declare(name, x):
            return f'{self.type(x)} {{qopt.name = "{name}"}}'

        outputs = {"y": y, **others}
        arguments = ", ".join(f"{x[0]}: {declare(name, x)}" for name, x in self.inputs.items())
        results = ", ".join(declare(name, x) for name, x in outputs.items())
        values = ", ".join(x[0] for x in outputs.values())
        end = f"return {values} : {', '.join(map(self.type, outputs.values()))}"
        head = f"func.func @main({arguments}) -> ({results}) {{"
        path.write_text("\n".join([head, *self.lines, end, "}", *self.variables]))
        return path


def build_fragile(path, random, rows, offset, last="y"):
    """Saves a model whose middle adds a large offset, and subtracts it again."""
    shape = (rows, 32)
    model = Model(x=shape)
    x = model.dense("first", model.inputs["x"], random.normal(0, 0.2, (32, 32)), "relu")
    raised = model.op("add", "raised", shape, x, np.full(shape, offset))
    lowered = model.op("sub", "lowered", shape, raised, np.full(shape, offset))
    y = model.dense(last, lowered, random.normal(0, 1, (32, 32)))
    model.save(path, y)
    return model, y


def sqnr(expected, actual):
    expected = expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-30))


def varying_sqnr(expected, actual):
    """The SQNR against what differs between the samples, which the first axis counts."""
    middle = expected.mean(0, np.float64)
    return sqnr(expected - middle, actual - middle)


def quantize(model, samples, *flags, name="quantized.mlir"):
    """Returns the path of the quantized model, and the summary."""
    data, result = model.with_name("calib.npz"), model.with_name(name)
    np.savez(data, **samples)
    return result, qopt("quantize", model, "--calib", data, "-o", result, *flags)


def outputs_of(model, quantized, samples, *flags):
    """Returns the real outputs of both models."""
    return (run_model(path, samples, "--dequantize", *flags)["y"] for path in (model, quantized))


def printed_sqnr(summary):
    """Returns the summary's figure for the first output."""
    figure = re.search(r"output\n +(\S+)", summary)[1]
    return 200 if figure == "exact" else float(figure)
