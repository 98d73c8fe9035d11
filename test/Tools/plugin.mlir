// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(quantize-minmax, convert-qopt-to-qint)' | FileCheck %s

// CHECK: qint.lookup
func.func @main(%x: tensor<4xf32> {qopt.range = array<f64: -4.0, 4.0>}) -> tensor<4xf32> {
  %0 = qopt.tanh %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
