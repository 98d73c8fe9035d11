// RUN: qopt-opt %s --split-input-file --qopt-trim-ranges | FileCheck %s

// CHECK-LABEL: @through_a_reshape
// CHECK-SAME: qopt.range = array<f64: -5.900000e+00, 2.000000e+00>
func.func @through_a_reshape(%x: tensor<4xf32> {qopt.range = array<f64: -90.0, 2.0>}) -> tensor<2x2xf32> {
  %shape = qopt.constant dense<2> : tensor<2xi32>
  %0 = qopt.reshape %x, %shape : (tensor<4xf32>, tensor<2xi32>) -> tensor<2x2xf32>
  %1 = qopt.tanh %0 : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: @every_user_counts
// CHECK-SAME: qopt.range = array<f64: -3.000000e+00, 9.000000e+01>
func.func @every_user_counts(%x: tensor<4xf32> {qopt.range = array<f64: -90.0, 90.0>}) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = qopt.relu6 %x : (tensor<4xf32>) -> tensor<4xf32>
  %1 = qopt.hard_swish %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// A clipped element would change the average.
// CHECK-LABEL: @global_pool
// CHECK-SAME: qopt.range = array<f64: -9.000000e+01, 9.000000e+01>
// CHECK: qopt.mean
func.func @global_pool(%x: tensor<1x2x2x1xf32> {qopt.range = array<f64: -90.0, 90.0>}) -> tensor<1x1x1x1xf32> {
  %0 = qopt.average_pool_2d %x {window = array<i64: 2, 2>, padding = #qopt.padding<valid>} : (tensor<1x2x2x1xf32>) -> tensor<1x1x1x1xf32>
  %1 = qopt.tanh %0 : (tensor<1x1x1x1xf32>) -> tensor<1x1x1x1xf32>
  return %1 : tensor<1x1x1x1xf32>
}
