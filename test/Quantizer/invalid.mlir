// RUN: qopt-opt --quantize-minmax --split-input-file --verify-diagnostics %s

// expected-error @+1 {{'x' has no range; calibrate the model with data, or give it the attribute `qopt.range = array<f64: MIN, MAX>`}}
func.func @no_input_range(%x: tensor<2xf32> {qopt.name = "x"}) -> tensor<2xf32> {
  %0 = qopt.relu6 %x : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @no_guess(%x: tensor<2xf32> {qopt.range = array<f64: 0.0, 1.0>}) -> tensor<2xf32> {
  // expected-error @+1 {{'sum' has no range}}
  %0 = qopt.add %x, %x {qopt.names = ["sum"]} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+1 {{its bounds must be finite and in order}}
func.func @reversed(%x: tensor<2xf32> {qopt.range = array<f64: 1.0, 0.0>}) {
  return
}

// -----

// expected-error @+1 {{its bounds must be finite and in order}}
func.func @infinite(%x: tensor<2xf32> {qopt.range = array<f64: 0.0, 0x7FF0000000000000>}) {
  return
}

// -----

// expected-error @+1 {{the range of argument 0 must be an array<f64> of 2 bounds}}
func.func @one_bound(%x: tensor<2xf32> {qopt.range = array<f64: 1.0>}) {
  return
}

// -----

func.func @nan_weights(%x: tensor<1x1xf32> {qopt.range = array<f64: 0.0, 1.0>}) -> tensor<1x1xf32> {
  // expected-error @+1 {{'w' holds a NaN or an infinity}}
  %w = qopt.constant {qopt.names = ["w"]} dense<0x7FC00000> : tensor<1x1xf32>
  %0 = qopt.fully_connected %x, %w {qopt.ranges = array<f64: 0.0, 1.0>} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}
