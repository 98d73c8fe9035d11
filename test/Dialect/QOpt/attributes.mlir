// RUN: qopt-opt %s --split-input-file --verify-diagnostics

func.func @misspelt(%x: tensor<2xf32>) {
  // expected-error @+1 {{unknown attribute qopt.precison; the nearest known one is qopt.precision}}
  %0 = qopt.relu %x {qopt.precison = "int16"} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

// expected-error @+1 {{unknown attribute qopt.ranges on an argument; the nearest known one is qopt.range}}
func.func @misplaced(%x: tensor<2xf32> {qopt.ranges = array<f64: 0.0, 1.0>}) {
  return
}

// -----

// expected-error @+1 {{needs an array<f64> in qopt.range}}
func.func @wrong_kind(%x: tensor<2xf32> {qopt.range = [0.0, 1.0]}) {
  return
}

// -----

// expected-error @+1 {{needs the number of a result like argument 0 in qopt.feedback}}
func.func @unlike_feedback(%h: tensor<2xf32> {qopt.feedback = 0}, %x: tensor<3xf32>) -> tensor<3xf32> {
  return %x : tensor<3xf32>
}
