// RUN: qopt-opt %s --convert-qopt-to-qint | FileCheck %s
// RUN: qopt-opt %s --convert-qopt-to-qint=match=micro | FileCheck %s --check-prefix=MICRO

!a = tensor<4x!quant.uniform<i8:f32, 0.5:3>>
!b = tensor<4x!quant.uniform<i8:f32, 0.25:-1>>
!unit = tensor<4x!quant.uniform<i8:f32, 0.00390625:-128>>
!wide = tensor<4x!quant.uniform<i16:f32, 0.5>>

// CHECK-LABEL: @add
// CHECK-NEXT: qint.add %arg0, %arg1 {lhs_scale = #qint.scale<1073741824, 0>, lhs_zero_point = 3 : si32,
// CHECK-SAME: output_scale = #qint.scale<1073741824, -18>
// CHECK-SAME: rhs_scale = #qint.scale<1073741824, -1>
func.func @add(%x: !a, %y: !b) -> !a {
  %z = qopt.add %x, %y : (!a, !b) -> !a
  return %z : !a
}

// The codes 2, 3 and 4 stand for -0.5, 0 and 0.5.
// CHECK-LABEL: @logistic
// CHECK-NEXT: qint.lookup %arg0 {table = array<i8: -128, {{.*}}, -31, 0, 31, {{.*}}, 127>}
// MICRO-LABEL: @logistic
// MICRO-NEXT: qint.lookup %arg0 {table = array<i8: -128, {{.*}}, -31, 0, 31, {{.*}}, 127>}
func.func @logistic(%x: !a) -> !unit {
  %y = qopt.logistic %x : (!a) -> !unit
  return %y : !unit
}

// Without a change of scale, a table would only be slower.
// CHECK-LABEL: @relu
// CHECK-NEXT: qint.requantize {{.*}} min = 3 : si32
// CHECK-NEXT: qint.lookup
func.func @relu(%x: !a) -> !b {
  %y = qopt.relu %x : (!a) -> !a
  %z = qopt.relu %y : (!a) -> !b
  return %z : !b
}

// CHECK-LABEL: @without_integer_kernel
// CHECK-NEXT: qint.dequantize
// CHECK-NEXT: qopt.hard_swish {{.*}} -> tensor<4xf32>
// CHECK-NEXT: qint.quantize
func.func @without_integer_kernel(%x: !wide) -> !wide {
  %y = qopt.hard_swish %x : (!wide) -> !wide
  return %y : !wide
}

// Only the operand with another qparam is rescaled.
// CHECK-LABEL: @maximum
// CHECK-NEXT: %[[Y:.*]] = qint.lookup %arg1
// CHECK-NEXT: qopt.maximum %arg0, %[[Y]] : (tensor<4xi8>, tensor<4xi8>)
func.func @maximum(%x: !a, %y: !b) -> !a {
  %z = qopt.maximum %x, %y : (!a, !b) -> !a
  return %z : !a
}
