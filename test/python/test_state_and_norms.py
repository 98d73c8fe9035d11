"""Control flow, variables and Circle's normalizations, written as IR and checked with NumPy."""

import numpy as np
import pytest

import tools

MODEL = """
!u = tensor<3x!quant.uniform<u8:f32, 0.5:100>>
!f = tensor<3xf32>
!n = tensor<i32>
!image = tensor<2x3x5x4xf32>
!row = tensor<4xf32>

qopt.variable {sym_name = "total", type = !u}

func.func @main(%x: !u {qopt.name = "x"}, %n: !n {qopt.name = "n"},
                %image: !image {qopt.name = "image"})
    -> (!u, !f, !f, !image, !image, tensor<30x2xf32>) {
  %old = qopt.read_variable {variable = @total} : () -> !u
  %new = qopt.add %old, %x : (!u, !u) -> !u
  qopt.assign_variable %new {variable = @total} : (!u) -> ()

  // Steps a Fibonacci sequence n times, so that the two values change places.
  %real = qopt.dequantize %x : (!u) -> !f
  %loop:3 = qopt.while %n, %real, %real ({
  ^bb0(%i: !n, %a: !f, %b: !f):
    %zero = qopt.constant dense<0> : !n
    %more = qopt.greater %i, %zero : (!n, !n) -> tensor<i1>
    qopt.yield %more : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: !n, %a: !f, %b: !f):
    %one = qopt.constant dense<1> : !n
    %left = qopt.sub %i, %one : (!n, !n) -> !n
    %sum = qopt.add %a, %b : (!f, !f) -> !f
    qopt.yield %left, %b, %sum : (!n, !f, !f) -> ()
  }) : (!n, !f, !f) -> (!n, !f, !f)

  %any = qopt.cast %n : (!n) -> tensor<i1>
  %choice = qopt.if %any, %x, %real ({
  ^bb0(%q: !u, %r: !f):
    %relu = qopt.relu %q : (!u) -> !u
    %y = qopt.dequantize %relu : (!u) -> !f
    qopt.yield %y : (!f) -> ()
  }, {
  ^bb0(%q: !u, %r: !f):
    qopt.yield %r : (!f) -> ()
  }) : (tensor<i1>, !u, !f) -> !f

  %gamma = qopt.constant dense<[1.0, 2.0, -3.0, 0.5]> : !row
  %beta = qopt.constant dense<[0.0, 1.0, 2.0, 3.0]> : !row
  %instance = qopt.instance_norm %image, %gamma, %beta {epsilon = 0.01 : f32}
      : (!image, !row, !row) -> !image
  %rms = qopt.rms_norm %image, %gamma {epsilon = 0.01 : f32} : (!image, !row) -> !image

  %nibbles = qopt.constant dense<[[-7, 7, 0, 1], [2, -3, 4, 5]]> : tensor<2x4xi4>
      -> tensor<2x4x!quant.uniform<i4:f32:0, {0.5, 0.25}>>
  %product = qopt.fully_connected %image, %nibbles
      : (!image, tensor<2x4x!quant.uniform<i4:f32:0, {0.5, 0.25}>>) -> tensor<30x2xf32>
  return %old, %loop#2, %choice, %instance, %rms, %product
      : !u, !f, !f, !image, !image, tensor<30x2xf32>
}
"""


@pytest.mark.parametrize("target", ["reference", "host", "n1", "rvv"])
def test_model(target, tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    x = np.uint8([[102, 90, 200], [104, 100, 200], [96, 110, 0]])
    image = np.random.default_rng(0).normal(1, 2, (3, 2, 3, 5, 4)).astype(np.float32)
    inputs = {"x": x, "n": np.int32([5, 0, 1]), "image": image}
    results = tools.run_model(tmp_path / "model.mlir", inputs, *tools.TARGETS[target])
    total, fibonacci, choice, instance, rms, product = results.values()

    real = (x - 100.0) / 2
    assert total.tolist() == [[100, 100, 100], [102, 90, 200], [106, 90, 255]]
    assert np.array_equal(fibonacci, real * [[13], [1], [2]])
    assert np.array_equal(choice, [real[0].clip(0), real[1], real[2].clip(0)])

    gamma, axes = np.array([1, 2, -3, 0.5]), dict(axis=(2, 3), keepdims=True)
    unit = (image - image.mean(**axes)) / np.sqrt(image.var(**axes) + 0.01)
    assert np.allclose(instance, unit * gamma + np.arange(4), atol=1e-5)
    root = np.sqrt(np.square(image).mean(-1, keepdims=True) + 0.01)
    assert np.allclose(rms, image / root * gamma, atol=1e-5)
    weights = np.array([[-7, 7, 0, 1], [2, -3, 4, 5]]) * [[0.5], [0.25]]
    assert np.allclose(product, image.reshape(3, 30, 4) @ weights.T, atol=1e-5)
