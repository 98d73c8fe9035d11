// RUN: %samples %t.npy 8 -1:2 0:4
// RUN: qopt-opt %s --qopt-calibrate=data=%t.npy | FileCheck %s
// RUN: not qopt-opt %s --qopt-calibrate 2>&1 | FileCheck %s --check-prefix=NO-DATA

// NO-DATA: --qopt-calibrate needs the option data=PATH

// CHECK: qopt.range = array<f64: -1.000000e+00, 4.000000e+00>
// CHECK: qopt.neg {{.*}} {qopt.ranges = array<f64: -4.000000e+00, 1.000000e+00>}
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %0 = qopt.neg %x : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}
