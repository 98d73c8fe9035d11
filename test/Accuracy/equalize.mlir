// RUN: %samples %t.npy 200 -1:1 -1:1
// RUN: qopt-opt %s --qopt-calibrate=data=%t.npy --qopt-equalize=data=%t.npy | FileCheck %s

// The second channel is a hundredth of the first, and is amplified.
// CHECK: qopt.constant dense<{{\[}}[1.000000e+00, 0.000000e+00], [0.000000e+00, 0.6{{.*}}]]>
// CHECK: qopt.fully_connected {{.*}} qopt.names = ["hidden/equalized"]
// CHECK: qopt.constant dense<{{\[}}[1.000000e+00, 1.5{{.*}}]]>
// CHECK: qopt.fully_connected {{.*}}qopt.names = ["y"]
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x1xf32> {
  %w = qopt.constant dense<[[1.0, 0.0], [0.0, 0.01]]> : tensor<2x2xf32>
  %0 = qopt.fully_connected %x, %w {qopt.names = ["hidden"]} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %v = qopt.constant dense<[[1.0, 100.0]]> : tensor<1x2xf32>
  %1 = qopt.fully_connected %0, %v {qopt.names = ["y"]} : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}
