// RUN: qopt-opt --quantize-minmax %s | FileCheck %s
// RUN: qopt-opt --quantize-minmax=scheme=int16x8 %s | FileCheck %s --check-prefix=WIDE
// RUN: qopt-opt --quantize-minmax="scheme=one-uint8 granularity=channel" %s 2>&1 | FileCheck %s --check-prefix=ONE

!v = tensor<1x2xf32>
!c = tensor<2xf32>
!w = tensor<2x2xf32>

// ONE: warning: the weights of 'tiny' get a larger scale than one-uint8 gives

// The weights stay shared, and each use has its own bias.
// CHECK-LABEL: @shared
// CHECK: %[[W:.*]] = qopt.constant {{.*}}!quant.uniform<i8:f32:0,
// CHECK-DAG: %[[FINE:.*]] = qopt.constant dense<[100, -200]> : tensor<2xi32>
// CHECK-DAG: %[[COARSE:.*]] = qopt.constant dense<[1, -2]> : tensor<2xi32>
// CHECK: qopt.fully_connected %{{.*}}, %[[W]], %[[FINE]]
// CHECK: qopt.fully_connected %{{.*}}, %[[W]], %[[COARSE]]
func.func @shared(%x: !v {qopt.range = array<f64: 0.0, 2.55>}, %y: !v {qopt.range = array<f64: 0.0, 255.0>}) -> (!v, !v) {
  %w = qopt.constant dense<[[127.0, 1.0], [2.0, -127.0]]> : !w
  %b = qopt.constant dense<[1.0, -2.0]> : !c
  %0 = qopt.fully_connected %x, %w, %b {qopt.ranges = array<f64: -9.0, 9.0>} : (!v, !w, !c) -> !v
  %1 = qopt.fully_connected %y, %w, %b {qopt.ranges = array<f64: -9.0, 9.0>} : (!v, !w, !c) -> !v
  return %0, %1 : !v, !v
}

// Tiny and dead channels get scales under which their biases fit. A 64-bit bias
// has room, so its weights are not zeroed for nothing.
// CHECK-LABEL: @overflow
// CHECK: qopt.constant dense<[1073741{{[0-9]+}}, -1073741{{[0-9]+}}]> : tensor<2xi32>
// WIDE-LABEL: @overflow
// WIDE: qopt.constant dense<{{\[\[}}127, 0], [0, 0]]>
// WIDE: qopt.constant dense<[{{[0-9]+}}, -{{[0-9]+}}]> : tensor<2xi64>
func.func @overflow(%x: !v {qopt.range = array<f64: -1.0, 1.0>}) -> !v {
  %w = qopt.constant dense<[[1.0e-4, 0.0], [0.0, 0.0]]> : !w
  %b = qopt.constant dense<[500.0, -450.0]> : !c
  %0 = qopt.fully_connected %x, %w, %b {qopt.names = ["tiny"], qopt.ranges = array<f64: -0.1, 0.1>} : (!v, !w, !c) -> !v
  return %0 : !v
}

// A slope of zero must not become a scale of zero.
// CHECK-LABEL: @slopes
// CHECK: qopt.constant dense<[0, -127]> {{.*}}!quant.uniform<i8:f32, 0.0039
// WIDE-LABEL: @slopes
// WIDE-NOT: quant.uniform
// WIDE: return
// ONE: qopt.constant dense<0> : tensor<2xui8> -> tensor<2x!quant.uniform<u8:f32:0, {1.000000e+00,5.000000e-01:1}>>
func.func @slopes(%x: !v {qopt.range = array<f64: -1.0, 1.0>}) -> !v {
  %alpha = qopt.constant dense<[0.0, -0.5]> : !c
  %0 = qopt.prelu %x, %alpha {qopt.ranges = array<f64: 0.0, 1.0>} : (!v, !c) -> !v
  return %0 : !v
}

// Computed weights are symmetric, as the kernels need.
// CHECK-LABEL: @computed
// CHECK: qopt.abs {{.*}} -> tensor<2x2x!quant.uniform<i8:f32, 1.000000e+00>>
func.func @computed(%x: !v {qopt.range = array<f64: -1.0, 1.0>}, %y: !w {qopt.range = array<f64: -127.0, 1.0>}) -> !v {
  %0 = qopt.abs %y {qopt.ranges = array<f64: 0.0, 127.0>} : (!w) -> !w
  %1 = qopt.fully_connected %x, %0 {qopt.ranges = array<f64: -9.0, 9.0>} : (!v, !w) -> !v
  return %1 : !v
}
