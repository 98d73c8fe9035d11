// RUN: qopt-opt %s --qopt-legalize-for-export --split-input-file --verify-diagnostics

!q = !quant.uniform<i16:f32, 0.5>
func.func @wide_weights(%x: tensor<1x2x!q>, %w: tensor<2x2x!q>) -> tensor<1x2x!q> {
  // expected-error @+1 {{with 16-bit weights; export the model as .circle}}
  %0 = qopt.fully_connected %x, %w : (tensor<1x2x!q>, tensor<2x2x!q>) -> tensor<1x2x!q>
  return %0 : tensor<1x2x!q>
}

// -----

!q = !quant.uniform<u8:f32, 0.5>
!w = !quant.uniform<u8:f32:0, {0.5:3, 0.25:9}>
func.func @unsigned_channels(%x: tensor<1x2x!q>, %w: tensor<2x2x!w>) -> tensor<1x2x!q> {
  // expected-error @+1 {{quantized per channel}}
  %0 = qopt.fully_connected %x, %w : (tensor<1x2x!q>, tensor<2x2x!w>) -> tensor<1x2x!q>
  return %0 : tensor<1x2x!q>
}

// -----

!q = !quant.uniform<i8:f32, 0.5:3>
func.func @asymmetric_weights(%x: tensor<1x1x1x1x!q>) -> tensor<1x1x1x1x!q> {
  // expected-error @+1 {{signed weights whose zero point is not 0}}
  %0 = qopt.conv_2d %x, %x : (tensor<1x1x1x1x!q>, tensor<1x1x1x1x!q>) -> tensor<1x1x1x1x!q>
  return %0 : tensor<1x1x1x1x!q>
}

// -----

func.func @state_as_input(%x: tensor<1x1xf32>, %b: tensor<1xf32>) -> tensor<1x1xf32> {
  // expected-error @+1 {{only if each state is a variable}}
  %0:2 = qopt.rnn %x, %x, %x, %b, %x
      : (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, tensor<1xf32>, tensor<1x1xf32>)
      -> (tensor<1x1xf32>, tensor<1x1xf32>)
  return %0#0 : tensor<1x1xf32>
}

// -----

func.func @other_dialect(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{has no place in a model file}}
  %0 = arith.addf %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
