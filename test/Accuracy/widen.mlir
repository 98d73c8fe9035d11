// RUN: %samples %t.npy 100 -1:1 -1:1
// RUN: qopt-opt %s --qopt-calibrate=data=%t.npy --qopt-widen=data=%t.npy | FileCheck %s

// Eight bits cannot hold 500 + x, and suffice for the rest.
// CHECK: qopt.add {{.*}}qopt.precision = "{{int16|float32}}"
// CHECK: qopt.sub {{.*}}qopt.precision = "{{int16|float32}}"
// CHECK: qopt.fully_connected {{.*}}qopt.precision = "int8"
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %offset = qopt.constant dense<500.0> : tensor<1x2xf32>
  %0 = qopt.add %x, %offset : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %1 = qopt.sub %0, %offset : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %w = qopt.constant dense<[[1.0, 0.5], [-0.5, 1.0]]> : tensor<2x2xf32>
  %2 = qopt.fully_connected %1, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %2 : tensor<1x2xf32>
}
