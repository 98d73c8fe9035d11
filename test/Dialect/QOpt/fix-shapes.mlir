// RUN: qopt-opt %s --qopt-fix-shapes | FileCheck %s -DN=1
// RUN: qopt-opt %s --qopt-fix-shapes=input-shapes=image=5x2x3 | FileCheck %s -DN=5
// RUN: not qopt-opt %s --qopt-fix-shapes=input-shapes=photo=5x2x3 2>&1 | FileCheck %s --check-prefix=NAME
// RUN: not qopt-opt %s --qopt-fix-shapes=input-shapes=image=5x-2 2>&1 | FileCheck %s --check-prefix=FORM
// RUN: not qopt-opt %s --qopt-fix-shapes=input-shapes=image=5x2 2>&1 | FileCheck %s --check-prefix=RANK

// NAME: the shape 'photo=5x2x3' names none of the inputs 'image'
// FORM: 'image=5x-2' is not of the form NAME=1x224x224x3
// RANK: cannot take a shape of rank 2

// CHECK-LABEL: @flatten
// CHECK-SAME: (%arg0: tensor<[[N]]x2x3xf32> {qopt.name = "image"}) -> tensor<[[N]]x6xf32>
// CHECK-NEXT: %[[SHAPE:.*]] = qopt.constant dense<{{\[}}[[N]], -1]>
// CHECK-NEXT: qopt.reshape %arg0, %[[SHAPE]]
func.func @flatten(%x: tensor<?x?x3xf32> {qopt.name = "image", qopt.stored_shape = array<i64: 1, 2, 3>}) -> tensor<?x?xf32> {
  %zero = qopt.constant dense<0> : tensor<i32>
  %rest = qopt.constant dense<-1> : tensor<i32>
  %extents = qopt.shape %x : (tensor<?x?x3xf32>) -> tensor<3xi32>
  %batch = qopt.gather %extents, %zero : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
  %shape = qopt.pack %batch, %rest : (tensor<i32>, tensor<i32>) -> tensor<2xi32>
  %0 = qopt.reshape %x, %shape : (tensor<?x?x3xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: @trained_weights
// CHECK-NEXT: qopt.constant {qopt.names = ["w"]} dense<[5.000000e-01, 6.350000e+01]>
func.func @trained_weights() -> tensor<2xf32> {
  %c = qopt.constant dense<[0.25, 100.0]> : tensor<2xf32>
  %0 = qopt.quantize %c : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5>>
  %1 = qopt.dequantize %0 {qopt.names = ["w"]} : (tensor<2x!quant.uniform<i8:f32, 0.5>>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @list_update
// CHECK-NOT: qopt.slice
// CHECK: qopt.dynamic_update_slice %arg0, %arg1, %{{.*}} -> tensor<4x2xf32>
func.func @list_update(%list: tensor<4x2xf32>, %item: tensor<1x2xf32>, %i: tensor<i32>) -> tensor<?x2xf32> {
  %zero = qopt.constant dense<0> : tensor<i32>
  %one = qopt.constant dense<1> : tensor<i32>
  %all = qopt.constant dense<-1> : tensor<i32>
  %start = qopt.constant dense<0> : tensor<2xi32>
  %rest = qopt.constant dense<-1> : tensor<2xi32>
  %next = qopt.add %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %size = qopt.pack %i, %all : (tensor<i32>, tensor<i32>) -> tensor<2xi32>
  %begin = qopt.pack %next, %zero : (tensor<i32>, tensor<i32>) -> tensor<2xi32>
  %head = qopt.slice %list, %start, %size : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x2xf32>
  %tail = qopt.slice %list, %begin, %rest : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x2xf32>
  %0 = qopt.concatenation %head, %item, %tail : (tensor<?x2xf32>, tensor<1x2xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return %0 : tensor<?x2xf32>
}

// CHECK-LABEL: @pick
// CHECK: %[[INDEX:.*]] = qopt.floor_mod
// CHECK: qopt.gather %arg0, %[[INDEX]] {axis = 1 : i64}
func.func @pick(%x: tensor<2x4xf32>, %i: tensor<i32>) -> tensor<2xf32> {
  %zero = qopt.constant dense<0> : tensor<i32>
  %ones = qopt.constant dense<1> : tensor<2xi32>
  %at = qopt.pack %zero, %i : (tensor<i32>, tensor<i32>) -> tensor<2xi32>
  %0 = qopt.strided_slice %x, %at, %at, %ones {begin_mask = 1, end_mask = 1, shrink_axis_mask = 2}
      : (tensor<2x4xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
