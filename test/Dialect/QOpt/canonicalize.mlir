// RUN: qopt-opt %s --canonicalize | FileCheck %s

!q = !quant.uniform<i8:f32, 0.5>
!r = !quant.uniform<i8:f32, 0.25>

// CHECK-LABEL: @reshapes_merge
// CHECK: %[[Y:.*]] = qopt.reshape %arg0
// CHECK-NEXT: return %[[Y]]
func.func @reshapes_merge(%x: tensor<1x6xf32>) -> tensor<2x3xf32> {
  %shape = qopt.constant dense<[2, 3]> : tensor<2xi32>
  %0 = qopt.squeeze %x : (tensor<1x6xf32>) -> tensor<6xf32>
  %1 = qopt.reshape %0, %shape : (tensor<6xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @empty_parts_go
// CHECK-NEXT: return %arg0
func.func @empty_parts_go(%x: tensor<2xf32>, %none: tensor<0xf32>) -> tensor<2xf32> {
  %0 = qopt.concatenation %none, %x : (tensor<0xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @square_transpose_stays
// CHECK: qopt.transpose
func.func @square_transpose_stays(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %axes = qopt.constant dense<[1, 0]> : tensor<2xi32>
  %0 = qopt.transpose %x, %axes : (tensor<2x2xf32>, tensor<2xi32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// CHECK-LABEL: @codes_of_another_scale_stay
// CHECK: qopt.concatenation
func.func @codes_of_another_scale_stay() -> tensor<2x!r> {
  %c = qopt.constant dense<1> : tensor<1xi8> -> tensor<1x!q>
  %0 = qopt.concatenation %c, %c : (tensor<1x!q>, tensor<1x!q>) -> tensor<2x!r>
  return %0 : tensor<2x!r>
}

// CHECK-LABEL: @trained_range_stays
// CHECK: qopt.fake_quant
func.func @trained_range_stays() -> tensor<1xf32> {
  %c = qopt.constant dense<0.3> : tensor<1xf32>
  %0 = qopt.fake_quant %c {min = 0.0 : f32, max = 1.0 : f32} : (tensor<1xf32>) -> tensor<1xf32>
  return %0 : tensor<1xf32>
}

// CHECK-LABEL: @division_never_traps
// CHECK: dense<[7, -2147483648, -4]>
func.func @division_never_traps() -> tensor<3xi32> {
  %x = qopt.constant dense<[7, -2147483648, -7]> : tensor<3xi32>
  %y = qopt.constant dense<[0, -1, 2]> : tensor<3xi32>
  %0 = qopt.floor_div %x, %y : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
  return %0 : tensor<3xi32>
}

// CHECK-LABEL: @huge_result_stays
// CHECK: qopt.tile
func.func @huge_result_stays() -> tensor<200000000xf32> {
  %c = qopt.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %n = qopt.constant dense<100000000> : tensor<1xi32>
  %0 = qopt.tile %c, %n : (tensor<2xf32>, tensor<1xi32>) -> tensor<200000000xf32>
  return %0 : tensor<200000000xf32>
}
