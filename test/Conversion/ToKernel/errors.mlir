// RUN: qopt-opt %s --split-input-file --convert-to-kernel --verify-diagnostics

func.func @unsigned(%x: tensor<4xui8>) -> tensor<4xui8> {
  // expected-error @+1 {{qopt.maximum has a quantized or unsigned type; run --convert-qopt-to-qint first}}
  %0 = qopt.maximum %x, %x : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// -----

func.func @axis_as_data(%x: tensor<4xf32>, %axes: tensor<1xi32>) -> tensor<4xf32> {
  // expected-error @+2 {{qopt.reverse can be compiled only if operand 1 is a constant}}
  // expected-error @+1 {{failed to legalize}}
  %0 = qopt.reverse %x, %axes : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
