// RUN: qopt inspect %s | FileCheck %s
// RUN: qopt-opt --convert-qopt-to-qint %s -o %t.mlir
// RUN: qopt inspect %t.mlir | FileCheck %s

// Lowering does not change the MACs: 2 x 5 x 7 of the layer, and 2 x 3 x 5.
// CHECK: total {{.*}} 100{{$}}

!codes = !quant.uniform<i8:f32, 0.5>
func.func @main(%x: tensor<2x7x!codes>, %y: tensor<5x3x!codes>) -> tensor<2x3x!codes> {
  %w = qopt.constant dense<1> : tensor<5x7xi8> -> tensor<5x7x!codes>
  %0 = qopt.fully_connected %x, %w : (tensor<2x7x!codes>, tensor<5x7x!codes>) -> tensor<2x5x!codes>
  %1 = qopt.batch_matmul %0, %y : (tensor<2x5x!codes>, tensor<5x3x!codes>) -> tensor<2x3x!codes>
  return %1 : tensor<2x3x!codes>
}
