// RUN: qopt-opt %s --kernel-bufferize --split-input-file --verify-diagnostics | FileCheck %s --check-prefixes=CHECK,APART
// RUN: qopt-opt %s --kernel-bufferize=in-place --split-input-file --verify-diagnostics | FileCheck %s --check-prefixes=CHECK,INPLACE

#same = affine_map<(i, j) -> (i, j)>
#unary = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: @concatenate_in_place
// CHECK-SAME:    %[[OUT:[^ ]*]]: memref<4x5xf32> {kernel.output})
// CHECK-NOT:     memref.alloc
// CHECK:         %[[LEFT:.*]] = memref.reinterpret_cast %[[OUT]] to offset: [0], sizes: [4, 2], strides: [5, 1]
// CHECK:         linalg.generic {{.*}} outs(%[[LEFT]] :
// CHECK:         %[[RIGHT:.*]] = memref.reinterpret_cast %[[OUT]] to offset: [2], sizes: [4, 3], strides: [5, 1]
// CHECK:         memref.copy %arg1, %[[RIGHT]]
// CHECK-NEXT:    return
func.func @concatenate_in_place(%x: tensor<4x2xf32>, %y: tensor<4x3xf32>) -> tensor<4x5xf32> {
  %empty = tensor.empty() : tensor<4x2xf32>
  %0 = linalg.generic #unary ins(%x : tensor<4x2xf32>) outs(%empty : tensor<4x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  } -> tensor<4x2xf32>
  %1 = tensor.concat dim(1) %0, %y : (tensor<4x2xf32>, tensor<4x3xf32>) -> tensor<4x5xf32>
  return %1 : tensor<4x5xf32>
}

// CHECK-LABEL: @views_cost_nothing
// CHECK-NEXT:    %[[VIEW:.*]] = memref.reinterpret_cast %arg0 to offset: [9], sizes: [2, 2, 3], strides: [16, 8, 2]
// CHECK-NEXT:    memref.copy %[[VIEW]], %arg1
func.func @views_cost_nothing(%x: tensor<5x8xi8>) -> tensor<2x2x3xi8> {
  %0 = tensor.extract_slice %x[1, 1] [4, 3] [1, 2] : tensor<5x8xi8> to tensor<4x3xi8>
  %1 = tensor.expand_shape %0 [[0, 1], [2]] output_shape [2, 2, 3] : tensor<4x3xi8> into tensor<2x2x3xi8>
  return %1 : tensor<2x2x3xi8>
}

// CHECK-LABEL: @overwrite_a_dead_input
// CHECK:         %[[FIRST:.*]] = memref.alloc
// CHECK:         linalg.generic {{.*}} outs(%[[FIRST]] :
// APART:         memref.alloc
// INPLACE:       linalg.generic {{.*}} ins(%[[FIRST]] : {{.*}} outs(%[[FIRST]] :
func.func @overwrite_a_dead_input(%x: tensor<4x2xf32>) -> tensor<1x2xf32> {
  %empty = tensor.empty() : tensor<4x2xf32>
  %0 = linalg.generic #unary ins(%x : tensor<4x2xf32>) outs(%empty : tensor<4x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<4x2xf32>
  %1 = linalg.generic #unary ins(%0 : tensor<4x2xf32>) outs(%empty : tensor<4x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<4x2xf32>
  %2 = tensor.extract_slice %1[0, 0] [1, 2] [1, 1] : tensor<4x2xf32> to tensor<1x2xf32>
  return %2 : tensor<1x2xf32>
}

// The body must hold only what can be vectorized.
// CHECK-LABEL: @table_in_a_body
// CHECK:         memref.get_global
// CHECK:         linalg.generic
func.func @table_in_a_body() -> tensor<2xf32> {
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<2xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<2xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %r = tensor.extract %table[%i] : tensor<2xf32>
    linalg.yield %r : f32
  } -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @loop_updates_in_place
// CHECK-NOT:     memref.alloc
// CHECK:         memref.copy %arg0, %arg1
// CHECK-NEXT:    scf.for %[[I:.*]] = %{{.*}} to %{{.*}} step %{{[^ ]*}} {
// CHECK-NEXT:      memref.store %{{.*}}, %arg1[%[[I]]]
// CHECK-NEXT:    }
// CHECK-NEXT:    return
func.func @loop_updates_in_place(%x: tensor<8xi32>) -> tensor<8xi32> {
  %one = arith.constant 1 : index
  %end = arith.constant 8 : index
  %value = arith.constant 7 : i32
  %0 = scf.for %i = %one to %end step %one iter_args(%t = %x) -> tensor<8xi32> {
    %next = tensor.insert %value into %t[%i] : tensor<8xi32>
    scf.yield %next : tensor<8xi32>
  }
  return %0 : tensor<8xi32>
}

// -----

// expected-error @below {{can only compile a function of one block on static tensors}}
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

func.func @foreign_op(%x: tensor<4xf32>) -> tensor<4xi32> {
  // expected-error @below {{'tensor.bitcast' op cannot be compiled}}
  %0 = tensor.bitcast %x : tensor<4xf32> to tensor<4xi32>
  return %0 : tensor<4xi32>
}
