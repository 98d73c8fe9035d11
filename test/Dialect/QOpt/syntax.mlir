// RUN: qopt-opt %s | qopt-opt | FileCheck %s
// RUN: qopt-opt %s --mlir-print-op-generic | qopt-opt | FileCheck %s

!q = !quant.uniform<i8:f32, 0.5:-1>

// CHECK-LABEL: @defaults_are_omitted
// CHECK: qopt.conv_2d %arg0, %arg1 {activation = #qopt.activation<relu6>, strides = array<i64: 2, 2>} : (tensor<?x8x8x3xf32>, tensor<4x3x3x3xf32>) -> tensor<?x4x4x4xf32>
func.func @defaults_are_omitted(%x: tensor<?x8x8x3xf32>, %w: tensor<4x3x3x3xf32>) -> tensor<?x4x4x4xf32> {
  %0 = qopt.conv_2d %x, %w {activation = #qopt.activation<relu6>, dilations = array<i64: 1, 1>, padding = #qopt.padding<same>, strides = array<i64: 2, 2>}
      : (tensor<?x8x8x3xf32>, tensor<4x3x3x3xf32>) -> tensor<?x4x4x4xf32>
  return %0 : tensor<?x4x4x4xf32>
}

// CHECK-LABEL: @constants
// CHECK: qopt.constant dense<1.000000e+00> : tensor<2xf32>{{$}}
// CHECK: qopt.constant {qopt.names = ["w"]} dense<[2, 4]> : tensor<2xi8> -> tensor<2x!quant.uniform<i8:f32, 5.000000e-01:-1>>
func.func @constants() -> (tensor<2xf32>, tensor<2x!q>) {
  %0 = qopt.constant dense<1.0> : tensor<2xf32>
  %1 = qopt.constant {qopt.names = ["w"]} dense<[2, 4]> : tensor<2xi8> -> tensor<2x!q>
  return %0, %1 : tensor<2xf32>, tensor<2x!q>
}

// CHECK: qopt.variable {sym_name = "count", type = tensor<i32>}{{$}}
qopt.variable {sym_name = "count", type = tensor<i32>}

// CHECK-LABEL: @loop
// CHECK: qopt.read_variable {variable = @count} : () -> tensor<i32>
// CHECK: qopt.while %{{.*}} ({
// CHECK: }, {
// CHECK: }) : (tensor<i32>) -> tensor<i32>
func.func @loop() {
  %x = qopt.read_variable {variable = @count} : () -> tensor<i32>
  %0 = qopt.while %x ({
  ^bb0(%i: tensor<i32>):
    %limit = qopt.constant dense<9> : tensor<i32>
    %more = qopt.less %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    qopt.yield %more : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>):
    %next = qopt.add %i, %i : (tensor<i32>, tensor<i32>) -> tensor<i32>
    qopt.yield %next : (tensor<i32>) -> ()
  }) : (tensor<i32>) -> tensor<i32>
  qopt.assign_variable %0 {variable = @count} : (tensor<i32>) -> ()
  return
}
