// RUN: qopt-opt %s --convert-qint-to-arith --canonicalize | FileCheck %s

// With constant operands an expansion folds away, which shows what it computes.

// The lanes are 5 / 4, -6 / 4, -1 / 2, and a left shift that saturates.
// CHECK-LABEL: @double
// CHECK: dense<[2, -2, 0, 1073741824]>
func.func @double() -> vector<4xi32> {
  %x = arith.constant dense<[5, -6, -1, 1000]> : vector<4xi32>
  %m = arith.constant dense<1073741824> : vector<4xi32>
  %e = arith.constant dense<[-1, -1, 0, 30]> : vector<4xi32>
  %0 = qint.rescale double %x, %m, %e : (vector<4xi32>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  return %0 : vector<4xi32>
}

// (2^46 + 2^29) * (2^31 - 1) / 2^61, whose product needs 77 bits.
// CHECK-LABEL: @double_of_i64
// CHECK: arith.constant -65536 : i32
func.func @double_of_i64() -> i32 {
  %x = arith.constant -70369281048576 : i64
  %m = arith.constant 2147483647 : i32
  %e = arith.constant -30 : i32
  %0 = qint.rescale double %x, %m, %e : (i64, i32, i32) -> i32
  return %0 : i32
}

// CHECK-LABEL: @single
// CHECK: dense<[1, -1, 0, 2147483647]>
func.func @single() -> vector<4xi32> {
  %x = arith.constant dense<[5, -6, -1, 1000]> : vector<4xi32>
  %m = arith.constant dense<1073741824> : vector<4xi32>
  %e = arith.constant dense<[-1, -1, 0, 30]> : vector<4xi32>
  %0 = qint.rescale single %x, %m, %e : (vector<4xi32>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  return %0 : vector<4xi32>
}

// In the last lane the multiplier is cut to 32767 / 32768.
// CHECK-LABEL: @wide
// CHECK: dense<[1, -1, 0, 65534]>
func.func @wide() -> vector<4xi32> {
  %x = arith.constant dense<[5, -6, -1, 65536]> : vector<4xi64>
  %m = arith.constant dense<[1073741824, 1073741824, 1073741824, 2147483647]> : vector<4xi32>
  %e = arith.constant dense<[-1, -1, 0, 0]> : vector<4xi32>
  %0 = qint.rescale wide %x, %m, %e : (vector<4xi64>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  return %0 : vector<4xi32>
}

// CHECK-LABEL: @floating
// CHECK: arith.constant -2 : i32
func.func @floating() -> i32 {
  %x = arith.constant -6 : i32
  %m = arith.constant 0x4000000000000000 : i64
  %e = arith.constant -1 : i32
  %0 = qint.rescale floating %x, %m, %e : (i32, i64, i32) -> i32
  return %0 : i32
}

// (lhs - 1) - (rhs + 2) / 2 + 3, clamped to [-100, 100].
// CHECK-LABEL: @sub
// CHECK: dense<[9, 100, -100]>
func.func @sub() -> vector<3xi8> {
  %a = arith.constant dense<[11, 127, -128]> : vector<3xi8>
  %b = arith.constant dense<[6, -128, 127]> : vector<3xi8>
  %0 = qint.sub %a, %b {lhs_zero_point = 1 : si32, rhs_zero_point = -2 : si32,
      lhs_scale = #qint.scale<1073741824, 0>, rhs_scale = #qint.scale<1073741824, -1>,
      output_scale = #qint.scale<1073741824, -18>, output_zero_point = 3 : si32,
      min = -100 : si32, max = 100 : si32} : (vector<3xi8>, vector<3xi8>) -> vector<3xi8>
  return %0 : vector<3xi8>
}

// A tie, the float just below one, infinity and NaN.
// CHECK-LABEL: @quantize
// CHECK: return %c0_i8, %c3_i8, %c127_i8, %c3_i8
func.func @quantize() -> (i8, i8, i8, i8) {
  %tie = arith.constant -2.5 : f32
  %below = arith.constant 0x3EFFFFFF : f32
  %infinity = arith.constant 0x7F800000 : f32
  %nan = arith.constant 0x7FC00000 : f32
  %0 = qint.quantize %tie {scale = 1.0 : f32, zero_point = 3 : si32} : (f32) -> i8
  %1 = qint.quantize %below {scale = 1.0 : f32, zero_point = 3 : si32} : (f32) -> i8
  %2 = qint.quantize %infinity {scale = 1.0 : f32, zero_point = 3 : si32} : (f32) -> i8
  %3 = qint.quantize %nan {scale = 1.0 : f32, zero_point = 3 : si32} : (f32) -> i8
  return %0, %1, %2, %3 : i8, i8, i8, i8
}
