// RUN: qopt-opt --qint-prune-channels %s | FileCheck %s

// Channel 0 is the constant 5, and no weight reads channel 1.
// CHECK-LABEL: @constant_and_unread
// CHECK: qint.conv {{.*}} -> tensor<1x2x2x4xi8>
// CHECK: qint.max_pool {{.*}} -> tensor<1x1x1x4xi8>
// CHECK-DAG: arith.constant dense<115> : tensor<1xi32>
// CHECK-DAG: arith.constant dense<{{\[+}}4, 5, 6, 7{{\]+}}> : tensor<1x1x1x4xi8>
// CHECK: qint.conv {{.*}} -> tensor<1x1x1x1xi8>
func.func @constant_and_unread(%x: tensor<1x2x2x1xi8>) -> tensor<1x1x1x1xi8> {
  %w0 = arith.constant dense<[[[[0]]], [[[1]]], [[[2]]], [[[3]]], [[[4]]], [[[5]]]]> : tensor<6x1x1x1xi8>
  %b0 = arith.constant dense<10> : tensor<6xi32>
  %0 = qint.conv %x, %w0, %b0 {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0, 0, 0, 0, 0, 0>,
      multipliers = array<i64: 1073741824, 1073741824, 1073741824, 1073741824, 1073741824, 1073741824>,
      shifts = array<i32: 0, 0, 0, 0, 0, 0>, output_zero_point = 0 : si32, min = -128 : si32, max = 127 : si32}
      : (tensor<1x2x2x1xi8>, tensor<6x1x1x1xi8>, tensor<6xi32>) -> tensor<1x2x2x6xi8>
  %1 = qint.max_pool %0 {window = array<i64: 2, 2>, strides = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      min = -128 : si32, max = 127 : si32} : (tensor<1x2x2x6xi8>) -> tensor<1x1x1x6xi8>
  %w1 = arith.constant dense<[[[[3, 0, 4, 5, 6, 7]]]]> : tensor<1x1x1x6xi8>
  %b1 = arith.constant dense<100> : tensor<1xi32>
  %2 = qint.conv %1, %w1, %b1 {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0>, multipliers = array<i64: 1073741824>,
      shifts = array<i32: -4>, output_zero_point = 0 : si32, min = -128 : si32, max = 127 : si32}
      : (tensor<1x1x1x6xi8>, tensor<1x1x1x6xi8>, tensor<1xi32>) -> tensor<1x1x1x1xi8>
  return %2 : tensor<1x1x1x1xi8>
}

// At the edges the reader sees padding where the constant would be.
// CHECK-LABEL: @constant_under_padding
// CHECK: qint.conv {{.*}} -> tensor<1x2x2x5xi8>
func.func @constant_under_padding(%x: tensor<1x2x2x1xi8>) -> tensor<1x2x2x1xi8> {
  %w0 = arith.constant dense<0> : tensor<5x1x1x1xi8>
  %b0 = arith.constant dense<10> : tensor<5xi32>
  %0 = qint.conv %x, %w0, %b0 {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0, 0, 0, 0, 0>,
      multipliers = array<i64: 1073741824, 1073741824, 1073741824, 1073741824, 1073741824>,
      shifts = array<i32: 0, 0, 0, 0, 0>, output_zero_point = 0 : si32, min = -128 : si32, max = 127 : si32}
      : (tensor<1x2x2x1xi8>, tensor<5x1x1x1xi8>, tensor<5xi32>) -> tensor<1x2x2x5xi8>
  %w1 = arith.constant dense<1> : tensor<1x2x2x5xi8>
  %b1 = arith.constant dense<0> : tensor<1xi32>
  %1 = qint.conv %0, %w1, %b1 {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, offsets = array<i64: 0, 0>,
      input_zero_point = 0 : si32, weight_zero_points = array<i32: 0>, multipliers = array<i64: 1073741824>,
      shifts = array<i32: 0>, output_zero_point = 0 : si32, min = -128 : si32, max = 127 : si32}
      : (tensor<1x2x2x5xi8>, tensor<1x2x2x5xi8>, tensor<1xi32>) -> tensor<1x2x2x1xi8>
  return %1 : tensor<1x2x2x1xi8>
}
