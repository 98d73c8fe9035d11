// RUN: %samples %t.npy 8 -1:1 -1:1
// RUN: qopt-opt %s --qopt-calibrate=data=%t.npy --qopt-add-margins=data=%t.npy | FileCheck %s

// The extremes of these few samples are -1 and 1. The ReLU hides the lower one.
// CHECK: qopt.range = array<f64: -1.000000e+00, {{[2-3]}}.
// CHECK: qopt.relu {{.*}}qopt.ranges = array<f64: 0.000000e+00, {{[2-3]}}.
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %0 = qopt.relu %x : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}
