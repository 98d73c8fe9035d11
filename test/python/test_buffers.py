"""Views, in-place updates, control flow and state, on random programs checked against NumPy."""

import numpy as np
import pytest
from kernel_program import Program

import tools


def listed(values):
    return f"[{', '.join(map(str, values))}]"


class RandomProgram(Program):
    """Chains ops on 2-D tensors, which often share their operands."""

    def __init__(self, seed, steps):
        super().__init__(seed)
        self.values = [self.draw([6, 10], np.int32), self.draw([4, 6], np.int32)]
        ops = [self.add, self.slice, self.insert, self.concat, self.pad, self.reshape,
               self.accumulate, self.loop, self.branch]  # fmt: skip
        for _ in range(steps):
            result = self.random.choice(ops)(self.pick())
            if result.value.size <= 400:
                self.values.append(result)
            if self.random.random() < 0.2:
                self.output(self.lines[-1], result)
        self.output("last", self.values[-1])
        self.output("last again", self.values[-1])
        self.output("an input", self.values[0])

    def pick(self, like=lambda value: True):
        fitting = [tensor for tensor in self.values if like(tensor.value)]
        return fitting[-min(self.random.geometric(0.5), len(fitting))]

    def pick_like(self, x):
        return self.pick(lambda value: value.shape == x.value.shape)

    def add(self, x):
        y = self.pick_like(x)
        body = "%k = arith.constant 3 : i32\n%m = arith.muli %a, %k : i32\n"
        body += "%r = arith.addi %m, %b : i32"
        return self.generic("ij", [(x, "i, j"), (y, "i, j")], "ij", body, x.value * 3 + y.value)

    def slice(self, x):
        starts, steps = self.random.integers(x.value.shape), self.random.integers(1, 3, 2)
        starts //= 2
        value = x.value[starts[0] :: steps[0], starts[1] :: steps[1]]
        box = f"{listed(starts)} {listed(value.shape)} {listed(steps)}"
        return self.emit(f"tensor.extract_slice {x.name}{box} : {x.type} to RESULT", value)

    def insert(self, x):
        part = self.pick(lambda value: all(np.less_equal(value.shape, x.value.shape)))
        top, left = self.random.integers(np.subtract(x.value.shape, part.value.shape) + 1)
        value = x.value.copy()
        value[top : top + part.value.shape[0], left : left + part.value.shape[1]] = part.value
        box = f"[{top}, {left}] {listed(part.value.shape)} [1, 1]"
        types = f"{part.type} into RESULT"
        return self.emit(f"tensor.insert_slice {part.name} into {x.name}{box} : {types}", value)

    def concat(self, x):
        axis = self.random.integers(2)
        y = self.pick(lambda value: value.shape[1 - axis] == x.value.shape[1 - axis])
        text = f"tensor.concat dim({axis}) {x.name}, {y.name} : ({x.type}, {y.type}) -> RESULT"
        return self.emit(text, np.concatenate([x.value, y.value], axis))

    def pad(self, x):
        low, high = self.random.integers(0, 3, (2, 2))
        body = "^bb0(%i: index, %j: index):\n%k = arith.constant 7 : i32\ntensor.yield %k : i32"
        text = f"tensor.pad {x.name} low{listed(low)} high{listed(high)} {{\n{body}\n}}"
        value = np.pad(x.value, np.transpose([low, high]), constant_values=7)
        return self.emit(f"{text} : {x.type} to RESULT", value)

    def reshape(self, x):
        text = f"tensor.collapse_shape {x.name} [[0, 1]] : {x.type} into RESULT"
        flat, size = self.emit(text, x.value.ravel()), x.value.size
        rows = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        text = f"tensor.expand_shape {flat.name} [[0, 1]] output_shape [{rows}, {size // rows}]"
        return self.emit(f"{text} : {flat.type} into RESULT", x.value.reshape(rows, -1))

    def accumulate(self, x):
        y = self.pick_like(x)
        text = (
            "linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, "
            'affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} '
            f"ins({y.name} : RESULT) outs({x.name} : RESULT) {{\n^bb0(%a: i32, %out: i32):\n"
            "%r = arith.subi %out, %a : i32\nlinalg.yield %r : i32\n} -> RESULT"
        )
        return self.emit(text, x.value - y.value)

    def loop(self, x):
        """Swaps two carried tensors, and updates one from a tensor outside the loop."""
        y, outside = self.pick_like(x), self.pick_like(x)
        a, b, rows = x.value, y.value, x.value.shape[0]
        for row in range(rows):
            a, b = b, a.copy()
            b[row, 0] += outside.value[0, 0] + a[0, 0]
        name = f"%loop{len(self.lines)}"
        bounds = [self.emit(f"arith.constant {n} : index", 0).name for n in (0, rows, 1)]
        zero = bounds[0]
        self.lines.append(f"""{name}:2 = scf.for %row = {zero} to {bounds[1]} step {bounds[2]}
            iter_args(%p = {x.name}, %q = {y.name}) -> ({x.type}, {x.type}) {{
          %u = tensor.extract %p[%row, {zero}] : {x.type}
          %v = tensor.extract {outside.name}[{zero}, {zero}] : {x.type}
          %w = tensor.extract %q[{zero}, {zero}] : {x.type}
          %s = arith.addi %u, %v : i32
          %total = arith.addi %s, %w : i32
          %next = tensor.insert %total into %p[%row, {zero}] : {x.type}
          scf.yield %q, %next : {x.type}, {x.type}
        }}""")
        which = self.random.integers(2)
        return type(x)(f"{name}#{which}", (a, b)[which])

    def branch(self, x):
        flag, y = self.draw([], bool), self.pick_like(x)
        condition = self.emit(f"tensor.extract {flag.name}[] : {flag.type}", 0)
        start = len(self.lines)
        inner = self.accumulate(x)
        body = self.lines[start]
        self.lines[start] = ""
        text = f"""scf.if {condition.name} -> RESULT {{
          {body}
          scf.yield {inner.name} : RESULT
        }} else {{
          scf.yield {y.name} : RESULT
        }}"""
        return self.emit(text, inner.value if flag.value else y.value)


@pytest.mark.parametrize("flag", ["--reference", "--optimize=speed", "--optimize=memory"])
@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, flag, tmp_path):
    p = RandomProgram(seed, 150)
    p.check(p.run(tmp_path, flag))


def test_a_long_function_is_split_into_parts(tmp_path):
    p = Program()
    x, body = p.draw([3], np.int32), "%r = arith.addi %a, %b : i32"
    chain = [x]
    for _ in range(300):
        chain.append(
            p.generic("i", [(chain[-1], "i"), (x, "i")], "i", body, chain[-1].value + x.value)
        )
    total = chain.pop()
    for y in reversed(chain):
        total = p.generic("i", [(total, "i"), (y, "i")], "i", body, total.value + y.value)
    p.output("total", total)
    p.check_guarded(tmp_path, "reference")
    assert "net_run_parallel.part1" in tools.run("llvm-nm-22", tmp_path / "net.o").stdout


STATEFUL = """
ml_program.global private mutable @total(dense<[1, 2]> : tensor<2xi32>) : tensor<2xi32>
#same = affine_map<(i) -> (i)>

// Returns the old total, after doubling the stored one until it passes the limit.
func.func @main(%limit: tensor<i32>) -> tensor<2xi32> {
  %old = ml_program.global_load @total : tensor<2xi32>
  %zero = arith.constant 0 : index
  %new = scf.while (%total = %old) : (tensor<2xi32>) -> tensor<2xi32> {
    %first = tensor.extract %total[%zero] : tensor<2xi32>
    %bound = tensor.extract %limit[] : tensor<i32>
    %below = arith.cmpi slt, %first, %bound : i32
    scf.condition(%below) %total : tensor<2xi32>
  } do {
  ^bb0(%total: tensor<2xi32>):
    %doubled = linalg.generic {indexing_maps = [#same], iterator_types = ["parallel"]}
        outs(%total : tensor<2xi32>) {
    ^bb0(%x: i32):
      %y = arith.addi %x, %x : i32
      linalg.yield %y : i32
    } -> tensor<2xi32>
    scf.yield %doubled : tensor<2xi32>
  }
  ml_program.global_store @total = %new : tensor<2xi32>
  return %old : tensor<2xi32>
}
"""


@pytest.mark.parametrize("target", ["host", "n1", "x60"])
def test_state_lasts_between_samples(target, tmp_path):
    model = tmp_path / "stateful.mlir"
    model.write_text(STATEFUL)
    limits = {"input0": np.array([5, 3, 100, 0], np.int32)}
    (totals,) = tools.run_model(model, limits, *tools.TARGETS[target]).values()
    assert totals.tolist() == [[1, 2], [8, 16], [8, 16], [128, 256]]
