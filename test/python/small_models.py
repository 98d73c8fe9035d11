"""Small float models as MLIR text, and the error of their quantized forms."""

import numpy as np

from tools import qopt, run_model


class Model:
    """Collects ops. A value is a pair of its name in the text and its shape."""

    def __init__(self, **inputs):
        self.lines = []
        self.inputs = {name: (f"%{name}", shape) for name, shape in inputs.items()}

    @staticmethod
    def type(value):
        element = "i32" if value[0].startswith("%int") else "f32"
        return f"tensor<{''.join(f'{extent}x' for extent in value[1])}{element}>"

    def constant(self, values, dtype=np.float32):
        values = np.asarray(values, dtype)
        result = (f"%{values.dtype}_{len(self.lines)}", values.shape)
        data = f'dense<"0x{values.tobytes().hex()}">'
        self.lines.append(f"{result[0]} = qopt.constant {data} : {self.type(result)}")
        return result

    def op(self, kind, name, shape, *operands, attributes=""):
        """Operands that are not values become constants."""
        operands = [x if isinstance(x, tuple) else self.constant(x) for x in operands]
        result = (f"%v{len(self.lines)}", shape)
        self.lines.append(
            f"{result[0]} = qopt.{kind} {', '.join(x[0] for x in operands)}"
            f' {{qopt.names = ["{name}"]{attributes and ", " + attributes}}}'
            f" : ({', '.join(map(self.type, operands))}) -> {self.type(result)}"
        )
        return result

    def dense(self, name, x, weights, activation="none"):
        shape, fused = (x[1][0], len(weights)), f"activation = #qopt.activation<{activation}>"
        return self.op("fully_connected", name, shape, x, weights, attributes=fused)

    def save(self, path, y):
        arguments = ", ".join(
            f'{x[0]}: {self.type(x)} {{qopt.name = "{name}"}}' for name, x in self.inputs.items()
        )
        head = f'func.func @main({arguments}) -> ({self.type(y)} {{qopt.name = "y"}}) {{'
        path.write_text("\n".join([head, *self.lines, f"return {y[0]} : {self.type(y)}", "}"]))
        return path


def sqnr(expected, actual):
    expected = expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-30))


def quantize(model, samples, *flags, name="quantized.mlir"):
    """Returns the path of the quantized model, and the summary."""
    data, result = model.with_name("calib.npz"), model.with_name(name)
    np.savez(data, **samples)
    return result, qopt("quantize", model, "--calib", data, "-o", result, *flags)


def outputs_of(model, quantized, samples):
    """Returns the real outputs of both models."""
    return (run_model(path, samples, "--dequantize")["y"] for path in (model, quantized))
