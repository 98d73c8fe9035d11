// RUN: qopt-opt %s --kernel-tabulate | FileCheck %s

#same = affine_map<(i) -> (i)>
#binary = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}

// Each code gets its own table, and what combines them stays.
// CHECK-LABEL: ^bb0(
// CHECK-SAME:    %[[A:.*]]: i8, %[[B:.*]]: i8, %{{.*}}: i8)
// CHECK-NEXT:    %[[HALF:.*]] = qint.lookup %[[A]] {table = array<i8: -64, -64, -63, -63, -62,
// CHECK-NEXT:    %[[FIVE:.*]] = arith.constant 5 : i8
// CHECK-NEXT:    %[[SHIFTED:.*]] = arith.addi %[[B]], %[[FIVE]]
// CHECK-NEXT:    arith.maxsi %[[HALF]], %[[SHIFTED]]
func.func @two_codes(%x: tensor<8xi8>, %y: tensor<8xi8>) -> tensor<8xi8> {
  %five = arith.constant 5 : i8
  %0 = linalg.generic #binary ins(%x, %y : tensor<8xi8>, tensor<8xi8>) outs(%x : tensor<8xi8>) {
  ^bb0(%a: i8, %b: i8, %out: i8):
    %real = qint.dequantize %a {scale = 1.0 : f32, zero_point = 0 : si32} : (i8) -> f32
    %half = qint.quantize %real {scale = 2.0 : f32, zero_point = 0 : si32} : (f32) -> i8
    %other = qint.dequantize %b {scale = 0.5 : f32, zero_point = 3 : si32} : (i8) -> f32
    %again = qint.quantize %other {scale = 0.5 : f32, zero_point = 3 : si32} : (f32) -> i8
    %shifted = arith.addi %again, %five : i8
    %r = arith.maxsi %half, %shifted : i8
    linalg.yield %r : i8
  } -> tensor<8xi8>
  return %0 : tensor<8xi8>
}
