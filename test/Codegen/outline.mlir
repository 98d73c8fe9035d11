// RUN: qopt-opt %s --kernel-outline | FileCheck %s
// RUN: qopt-opt %s --kernel-instrument | FileCheck %s --check-prefix=PROFILE

// Equal nests share a function, whatever their offsets.
// CHECK-LABEL: @main
// CHECK:         call @[[COPY:loops[0-9]]](
// CHECK:         call @[[COPY]](
// CHECK-NOT:     linalg.fill
// CHECK:         call @[[SUM:loops[0-9]]](
// CHECK:       func.func private @[[SUM]](%{{.*}}: !llvm.ptr {llvm.noalias}, %{{.*}}: !llvm.ptr {llvm.noalias})
// CHECK:         linalg.fill
// CHECK-NEXT:    linalg.generic

// PROFILE:      kernel.layers = [{{\[}}"copies"], ["square", "sum"]]
// PROFILE:      memref.copy
// PROFILE-NEXT: memref.copy
// PROFILE-NEXT: %[[FIRST:.*]] = arith.constant 0 : i32
// PROFILE-NEXT: call @qopt_layer_end(%[[FIRST]])
func.func @main(%x: memref<8xf32>, %y: memref<8xf32, strided<[1], offset: 16>>,
                %z: memref<8xf32>, %sum: memref<f32>) {
  memref.copy %x, %y : memref<8xf32> to memref<8xf32, strided<[1], offset: 16>> loc("copies")
  memref.copy %x, %z : memref<8xf32> to memref<8xf32> loc("copies")
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%sum : memref<f32>)
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
                  iterator_types = ["reduction"]}
      ins(%x : memref<8xf32>) outs(%sum : memref<f32>) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.addf %out, %a : f32
    linalg.yield %r : f32
  } loc(fused["square", "sum"])
  return
}
