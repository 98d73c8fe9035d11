// RUN: acme-opt %s --quantize-minmax=scheme=acme | FileCheck %s

// CHECK: @main(%arg0: tensor<1x2x!quant.uniform<i8:f32, 1.000000e+00:-128>>
// CHECK-DAG: dense<{{\[}}[127, -32], [-64, 127]]> {{.*}}!quant.uniform<i8{{.*}}:f32:1, {5.000000e-01,2.500000e-01}>
// CHECK-DAG: dense<[6, -4]> : tensor<2xi32>
// CHECK: acme.dense {{.*}} -> tensor<1x2x[[SUMS:!quant.uniform<i8:f32, 2.000000e\+00>]]>
// CHECK: acme.flip {{.*}} -> tensor<1x2x[[SUMS]]>
// CHECK: acme.squash {{.*}} -> tensor<1x2x!quant.uniform<i8:f32, 7.812500e-03>>
func.func @main(%x: tensor<1x2xf32> {qopt.range = array<f64: 0.0, 255.0>}) -> tensor<1x2xf32> {
  %weights = arith.constant dense<[[63.5, -8.0], [-32.0, 31.75]]> : tensor<2x2xf32>
  %bias = arith.constant dense<[3.0, -1.0]> : tensor<2xf32>
  %0 = acme.dense %x, %weights, %bias {qopt.ranges = array<f64: -256.0, 254.0>}
      : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %1 = acme.flip %0 : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %2 = acme.squash %1 : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %2 : tensor<1x2xf32>
}
