// RUN: %samples %t.npy 200 0:0 3:4 3:4
// RUN: qopt-opt %s --qopt-calibrate=data=%t.npy --qopt-recover-weights=data=%t.npy | FileCheck %s

// The weight on the silent input makes the others round far off. The layer is
// given a bias that makes up for it.
// CHECK: qopt.fully_connected %{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}} {
func.func @main(%x: tensor<1x3xf32>) -> tensor<1x1xf32> {
  %w = qopt.constant dense<[[127.0, 1.4, 1.4]]> : tensor<1x3xf32>
  %0 = qopt.fully_connected %x, %w : (tensor<1x3xf32>, tensor<1x3xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}
