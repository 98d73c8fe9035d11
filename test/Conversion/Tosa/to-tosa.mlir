// RUN: qopt-opt %s --quantize-minmax=io-type=quantized --convert-qopt-to-tosa --split-input-file --verify-diagnostics | FileCheck %s

// Float TOSA goes in with its input's range, and integer TOSA comes out.
// CHECK: @main(%arg0: tensor<4xi8> {qopt.scale = 1.000000e+00 : f32, qopt.zero_point = -128 : i32})
// CHECK: %[[Y:.*]] = tosa.table %arg0
// CHECK: return %[[Y]]
func.func @main(%x: tensor<4xf32> {qopt.range = array<f64: 0.0, 255.0>}) -> tensor<4xf32> {
  %0 = tosa.sigmoid %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!q = !quant.uniform<i16:f32, 0.5>
func.func @wide_weights(%x: tensor<1x2x!q>) -> tensor<1x2x!q> {
  %w = qopt.constant dense<1000> : tensor<2x2xi16> -> tensor<2x2x!q>
  // expected-error @+1 {{has no form in TOSA, which lacks 16-bit weights}}
  %0 = qopt.fully_connected %x, %w : (tensor<1x2x!q>, tensor<2x2x!q>) -> tensor<1x2x!q>
  return %0 : tensor<1x2x!q>
}
