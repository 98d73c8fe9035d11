// RUN: qopt-translate --export-circle %s | qopt-translate --import-circle | FileCheck %s

// Recorded ranges survive in Circle, and every tensor gets a name of its own.

// CHECK: @main(%arg0: tensor<2xf32> {qopt.name = "x", qopt.range = array<f64: -1.000000e+00, 2.000000e+00>})
// CHECK-SAME: -> (tensor<2xf32> {qopt.name = "y"})
// CHECK: qopt.relu %arg0 {qopt.names = ["y_1"], qopt.ranges = array<f64: 0.000000e+00, 2.000000e+00>}
// CHECK: qopt.neg %{{.*}} {qopt.names = ["neg"]}
func.func @main(%x: tensor<2xf32> {qopt.name = "x", qopt.range = array<f64: -1.0, 2.0>})
    -> (tensor<2xf32> {qopt.name = "y"}) {
  %0 = qopt.relu %x {qopt.names = ["y"], qopt.ranges = array<f64: 0.0, 2.0>} : (tensor<2xf32>) -> tensor<2xf32>
  %1 = qopt.neg %0 : (tensor<2xf32>) -> tensor<2xf32>
  %2 = qopt.abs %1 : (tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}
