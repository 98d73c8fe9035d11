// RUN: qopt-opt %s --kernel-set-target="triple=aarch64 cpu=neoverse-n1" --kernel-pack-products | FileCheck %s
// RUN: qopt-opt %s --kernel-set-target="triple=aarch64 cpu=neoverse-n1" --kernel-pack-products --kernel-bufferize \
// RUN:   --kernel-emit-loops --kernel-expand-codes | FileCheck %s --check-prefix=CODE
// RUN: qopt-opt %s --kernel-set-target="triple=aarch64 cpu=cortex-a53" --kernel-pack-products \
// RUN:   | FileCheck %s --check-prefix=NONE --implicit-check-not=kernel.dot

// CHECK:      tensor.pad %arg0 low[0, 0] high[0, 2]
// CHECK:      tensor.pad %arg1 low[0, 0] high[2, 0]
// CHECK:      ins(%{{.*}}, %{{.*}} : tensor<8x3xi32>, tensor<3x16xi32>)
// CHECK:      kernel.dot
// The zero point of one side needs the sums of the other.
// CHECK:      ins(%arg1 : tensor<10x16xi8>) outs(%{{.*}} : tensor<1x16xi32>)
// CHECK-NOT:  ins(%arg0
// CODE:       llvm.aarch64.neon.sdot
// NONE:       arith.muli
func.func @product(%a: tensor<8x10xi8>, %b: tensor<10x16xi8>, %c: tensor<8x16xi32>) -> tensor<8x16xi32> {
  %zero_point = arith.constant 5 : i32
  %0 = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                                        affine_map<(m, n, k) -> (m, n)>],
                       iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x10xi8>, tensor<10x16xi8>) outs(%c : tensor<8x16xi32>) {
  ^bb0(%x: i8, %y: i8, %out: i32):
    %wide = arith.extsi %x : i8 to i32
    %lhs = arith.subi %wide, %zero_point : i32
    %rhs = arith.extsi %y : i8 to i32
    %m = arith.muli %lhs, %rhs : i32
    %r = arith.addi %out, %m : i32
    linalg.yield %r : i32
  } -> tensor<8x16xi32>
  return %0 : tensor<8x16xi32>
}
