// RUN: qopt-opt %s --convert-tosa-to-qopt --split-input-file --verify-diagnostics | FileCheck %s
// RUN: qopt-opt %examples/network.tosa.mlir --convert-tosa-to-qopt | FileCheck %s --check-prefix=NETWORK

// NETWORK: qopt.pad
// NETWORK: qopt.conv_2d {{.*}} {padding = #qopt.padding<valid>, strides = array<i64: 2, 2>}
// NETWORK-NEXT: qopt.relu6
// NETWORK-NOT: qopt.pad{{ }}
// NETWORK: qopt.depthwise_conv_2d
// NETWORK: %[[LOGITS:.*]] = qopt.fully_connected
// NETWORK-NEXT: %[[SHARES:.*]] = qopt.softmax %[[LOGITS]]
// NETWORK-NEXT: return %[[SHARES]]

// Padding does not count in a mean, and here the first window has one cell.
// CHECK-LABEL: @uneven_pool
// CHECK: qopt.average_pool_2d
// CHECK: qopt.constant dense<{{\[\[\[}}2.000000e+00], [1.000000e+00]]]>
// CHECK: qopt.mul
func.func @uneven_pool(%x: tensor<1x1x2x1xf32>) -> tensor<1x1x2x1xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %0 = tosa.avg_pool2d %x, %zero, %zero {acc_type = f32, kernel = array<i64: 1, 2>, pad = array<i64: 0, 0, 1, 0>, stride = array<i64: 1, 1>}
      : (tensor<1x1x2x1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x1x2x1xf32>
  return %0 : tensor<1x1x2x1xf32>
}

// -----

// CHECK-LABEL: @resource_and_name
// CHECK: qopt.constant dense<[1.000000e+00, 2.000000e+00]>
// CHECK: qopt.add {{.*}} {qopt.names = ["layer"]}
func.func @resource_and_name(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = "tosa.const"() <{values = dense_resource<blob> : tensor<2xf32>}> : () -> tensor<2xf32>
  %0 = tosa.add %x, %c : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32> loc("layer")
  return %0 : tensor<2xf32>
}
{-# dialect_resources: {builtin: {blob: "0x040000000000803F00000040"}} #-}

// -----

// expected-error @+1 {{as they are used here: tosa.clz, tosa.exp}}
module {
  func.func @unsupported(%x: tensor<2xi32>, %y: tensor<2xf16>) -> (tensor<2xi32>, tensor<2xf16>) {
    %0 = tosa.clz %x : (tensor<2xi32>) -> tensor<2xi32>
    %1 = tosa.exp %y : (tensor<2xf16>) -> tensor<2xf16>
    return %0, %1 : tensor<2xi32>, tensor<2xf16>
  }
}
