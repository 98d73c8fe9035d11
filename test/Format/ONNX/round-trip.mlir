// RUN: qopt-translate %s --export-onnx | qopt-translate --import-onnx | FileCheck %s

// A layer keeps its codes and its fused activation, which becomes the range of
// its result. The model keeps its names, its layout and its dynamic batch.

!x = tensor<?x4x4x2x!quant.uniform<i8:f32, 0.5:3>>
!w = tensor<2x1x1x2x!quant.uniform<i8:f32:0, {0.25, 0.125}>>
!y = tensor<?x4x4x2x!quant.uniform<i8:f32, 0.25:-128>>

// CHECK: func.func @main(%arg0: tensor<?x4x4x2xf32> {qopt.name = "image"})
// CHECK-SAME: -> (tensor<?x4x4x2xf32> {qopt.name = "features"})
// CHECK-DAG: %[[W:.*]] = qopt.constant {{.*}}[127, -3]{{.*}}[5, 90]{{.*}}i8:f32:0, {2.500000e-01,1.250000e-01}
// CHECK-DAG: %[[B:.*]] = qopt.constant {{.*}}dense<[70000, -9]> : tensor<2xi32>
// CHECK-DAG: %[[X:.*]] = qopt.quantize %arg0 {{.*}}i8:f32, 5.000000e-01:3
// CHECK: %[[Y:.*]] = qopt.conv_2d %[[X]], %[[W]], %[[B]] {{.*}}i8:f32, 2.500000e-01:-128
// CHECK-NEXT: %[[REAL:.*]] = qopt.dequantize %[[Y]]
// CHECK-NEXT: return %[[REAL]]
func.func @main(%image: tensor<?x4x4x2xf32> {qopt.name = "image"})
    -> (tensor<?x4x4x2xf32> {qopt.name = "features"}) {
  %w = qopt.constant dense<[[[[127, -3]]], [[[5, 90]]]]> : tensor<2x1x1x2xi8> -> !w
  %b = qopt.constant dense<[70000, -9]> : tensor<2xi32>
  %x = qopt.quantize %image : (tensor<?x4x4x2xf32>) -> !x
  %y = qopt.conv_2d %x, %w, %b {activation = #qopt.activation<relu>}
      : (!x, !w, tensor<2xi32>) -> !y
  %real = qopt.dequantize %y : (!y) -> tensor<?x4x4x2xf32>
  return %real : tensor<?x4x4x2xf32>
}
