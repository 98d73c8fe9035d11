// RUN: qopt-opt %s --split-input-file --qopt-fold | FileCheck %s

// CHECK-LABEL: @hoist
// CHECK: %[[ALL:.*]] = qopt.fully_connected %arg0, {{.*}} -> tensor<5x1x3xf32>
// CHECK: qopt.while {{.*}}, %[[ALL]] (
// CHECK-NOT: qopt.fully_connected
// CHECK: %[[STEP:.*]] = qopt.gather {{.*}} -> tensor<1x3xf32>
// CHECK: qopt.add %{{.*}}, %[[STEP]]
!i = tensor<i32>
!h = tensor<1x3xf32>
!xs = tensor<5x1x2xf32>
func.func @hoist(%xs: !xs, %h: !h) -> !h {
  %zero = qopt.constant dense<0> : !i
  %0:3 = qopt.while %zero, %h, %xs ({
  ^bb0(%i: !i, %state: !h, %all: !xs):
    %end = qopt.constant dense<5> : !i
    %more = qopt.less %i, %end : (!i, !i) -> tensor<i1>
    qopt.yield %more : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: !i, %state: !h, %all: !xs):
    %one = qopt.constant dense<1> : !i
    %w = qopt.constant dense<0.5> : tensor<3x2xf32>
    %x = qopt.gather %all, %i : (!xs, !i) -> tensor<1x2xf32>
    %y = qopt.fully_connected %x, %w : (tensor<1x2xf32>, tensor<3x2xf32>) -> !h
    %new = qopt.add %state, %y : (!h, !h) -> !h
    %next = qopt.add %i, %one : (!i, !i) -> !i
    qopt.yield %next, %new, %all : (!i, !h, !xs) -> ()
  }) : (!i, !h, !xs) -> (!i, !h, !xs)
  return %0#1 : !h
}

// -----

// The two planes of the window become channels.
// CHECK-LABEL: @volume
// CHECK: qopt.concatenation {{.*}} -> tensor<1x3x25x6xf32>
// CHECK: qopt.conv_2d {{.*}} (tensor<3x5x5x6xf32>, tensor<7x3x3x6xf32>) -> tensor<3x3x3x7xf32>
// CHECK: qopt.reshape {{.*}} {qopt.names = ["y"]}
func.func @volume(%x: tensor<1x4x5x5x3xf32>) -> tensor<1x3x3x3x7xf32> {
  %w = qopt.constant dense<0.5> : tensor<2x3x3x3x7xf32>
  %0 = qopt.conv_3d %x, %w {padding = #qopt.padding<valid>, qopt.names = ["y"]}
      : (tensor<1x4x5x5x3xf32>, tensor<2x3x3x3x7xf32>) -> tensor<1x3x3x3x7xf32>
  return %0 : tensor<1x3x3x3x7xf32>
}
