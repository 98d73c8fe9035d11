// RUN: qopt-opt %s --qopt-remove-transposes | FileCheck %s

!last = tensor<1x4x5x3xf32>
!first = tensor<1x3x4x5xf32>
!order = tensor<4xi32>

// CHECK-LABEL: @a_residual_block_changes_its_layout_as_a_whole
// CHECK-NOT: qopt.transpose
// CHECK: qopt.mul %arg0, {{.*}} : (tensor<1x4x5x3xf32>, tensor<3xf32>)
// CHECK-NOT: qopt.transpose
// CHECK: qopt.concatenation {{.*}} {axis = 3 : i64}
// CHECK-NOT: qopt.transpose
// CHECK: %[[Y:.*]] = qopt.pad {{.*}} -> tensor<1x5x7x6xf32>
// CHECK-NEXT: return %[[Y]]
func.func @a_residual_block_changes_its_layout_as_a_whole(%x: !last, %y: !last)
    -> tensor<1x5x7x6xf32> {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %back = qopt.constant dense<[0, 2, 3, 1]> : !order
  %scales = qopt.constant dense<[[[1.0]], [[2.0]], [[3.0]]]> : tensor<3x1x1xf32>
  %cells = qopt.constant dense<[[0, 0], [0, 0], [1, 0], [1, 1]]> : tensor<4x2xi32>
  %0 = qopt.transpose %x, %forth : (!last, !order) -> !first
  %1 = qopt.transpose %y, %forth : (!last, !order) -> !first
  %2 = qopt.mul %0, %scales : (!first, tensor<3x1x1xf32>) -> !first
  %3 = qopt.add %2, %1 : (!first, !first) -> !first
  %4 = qopt.concatenation %3, %0 {axis = 1} : (!first, !first) -> tensor<1x6x4x5xf32>
  %5 = qopt.pad %4, %cells : (tensor<1x6x4x5xf32>, tensor<4x2xi32>) -> tensor<1x6x5x7xf32>
  %6 = qopt.transpose %5, %back : (tensor<1x6x5x7xf32>, !order) -> tensor<1x5x7x6xf32>
  return %6 : tensor<1x5x7x6xf32>
}

// CHECK-LABEL: @a_fork_does_not_multiply_them
// CHECK: qopt.transpose %arg0
// CHECK-NOT: qopt.transpose
func.func @a_fork_does_not_multiply_them(%x: !last) -> (!first, !first) {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %0 = qopt.transpose %x, %forth : (!last, !order) -> !first
  %1 = qopt.relu %0 : (!first) -> !first
  %2 = qopt.tanh %0 : (!first) -> !first
  return %1, %2 : !first, !first
}

// CHECK-LABEL: @an_activation_joins_its_layer
// CHECK: %[[Y:.*]] = qopt.relu %arg0
// CHECK: qopt.transpose %[[Y]]
func.func @an_activation_joins_its_layer(%x: !last) -> !first {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %0 = qopt.transpose %x, %forth : (!last, !order) -> !first
  %1 = qopt.relu %0 : (!first) -> !first
  return %1 : !first
}

// CHECK-LABEL: @pixels_become_tokens
// CHECK-NOT: qopt.transpose
// CHECK: %[[Y:.*]] = qopt.reshape %arg0
// CHECK-NEXT: return %[[Y]]
func.func @pixels_become_tokens(%x: tensor<?x4x5x3xf32>) -> tensor<?x20x3xf32> {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %shape = qopt.constant dense<[-1, 3, 20]> : tensor<3xi32>
  %back = qopt.constant dense<[0, 2, 1]> : tensor<3xi32>
  %0 = qopt.transpose %x, %forth : (tensor<?x4x5x3xf32>, !order) -> tensor<?x3x4x5xf32>
  %1 = qopt.reshape %0, %shape : (tensor<?x3x4x5xf32>, tensor<3xi32>) -> tensor<?x3x20xf32>
  %2 = qopt.transpose %1, %back : (tensor<?x3x20xf32>, tensor<3xi32>) -> tensor<?x20x3xf32>
  return %2 : tensor<?x20x3xf32>
}

// CHECK-LABEL: @a_reduction_reads_the_source
// CHECK: %[[AXES:.*]] = qopt.constant dense<[1, 2]>
// CHECK-NEXT: %[[Y:.*]] = qopt.mean %arg0, %[[AXES]]
// CHECK-NEXT: return %[[Y]]
func.func @a_reduction_reads_the_source(%x: !last) -> tensor<1x3xf32> {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %axes = qopt.constant dense<[2, 3]> : tensor<2xi32>
  %0 = qopt.transpose %x, %forth : (!last, !order) -> !first
  %1 = qopt.mean %0, %axes : (!first, tensor<2xi32>) -> tensor<1x3xf32>
  return %1 : tensor<1x3xf32>
}

// CHECK-LABEL: @weights_take_the_order_of_their_input
// CHECK: dense<{{\[\[}}1.000000e+00, 3.000000e+00, 2.000000e+00, 4.000000e+00]]>
// CHECK-NOT: qopt.transpose
func.func @weights_take_the_order_of_their_input(%x: tensor<1x2x2xf32>) -> tensor<1x1xf32> {
  %order = qopt.constant dense<[0, 2, 1]> : tensor<3xi32>
  %shape = qopt.constant dense<[1, 4]> : tensor<2xi32>
  %w = qopt.constant dense<[[1.0, 2.0, 3.0, 4.0]]> : tensor<1x4xf32>
  %0 = qopt.transpose %x, %order : (tensor<1x2x2xf32>, tensor<3xi32>) -> tensor<1x2x2xf32>
  %1 = qopt.reshape %0, %shape : (tensor<1x2x2xf32>, tensor<2xi32>) -> tensor<1x4xf32>
  %2 = qopt.fully_connected %1, %w : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}

// CHECK-LABEL: @long_splats_are_weights_too
// CHECK-NOT: qopt.transpose
func.func @long_splats_are_weights_too(%x: tensor<1x2x2xf32>) -> tensor<1x1000000xf32> {
  %order = qopt.constant dense<[0, 2, 1]> : tensor<3xi32>
  %shape = qopt.constant dense<[1, 4]> : tensor<2xi32>
  %w = qopt.constant dense<1.0> : tensor<1000000x4xf32>
  %0 = qopt.transpose %x, %order : (tensor<1x2x2xf32>, tensor<3xi32>) -> tensor<1x2x2xf32>
  %1 = qopt.reshape %0, %shape : (tensor<1x2x2xf32>, tensor<2xi32>) -> tensor<1x4xf32>
  %2 = qopt.fully_connected %1, %w
      : (tensor<1x4xf32>, tensor<1000000x4xf32>) -> tensor<1x1000000xf32>
  return %2 : tensor<1x1000000xf32>
}

// CHECK-LABEL: @axes_of_extent_one_move_for_free
// CHECK: qopt.reshape %arg0
// CHECK-NOT: qopt.transpose
func.func @axes_of_extent_one_move_for_free(%x: tensor<2x1x1x3xf32>) -> tensor<2x3x1x1xf32> {
  %forth = qopt.constant dense<[0, 3, 1, 2]> : !order
  %0 = qopt.transpose %x, %forth : (tensor<2x1x1x3xf32>, !order) -> tensor<2x3x1x1xf32>
  return %0 : tensor<2x3x1x1xf32>
}

!q = tensor<2x3x!quant.uniform<i8:f32, 0.5>>
!r = tensor<3x2x!quant.uniform<i8:f32, 2.0>>

// CHECK-LABEL: @one_that_requantizes_stays
// CHECK-COUNT-2: qopt.transpose
func.func @one_that_requantizes_stays(%x: !q) -> !q {
  %swap = qopt.constant dense<[1, 0]> : tensor<2xi32>
  %0 = qopt.transpose %x, %swap : (!q, tensor<2xi32>) -> !r
  %1 = qopt.transpose %0, %swap : (!r, tensor<2xi32>) -> !q
  return %1 : !q
}
