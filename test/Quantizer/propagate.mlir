// RUN: qopt-opt --quantize-minmax --qopt-verify-quantized %s | FileCheck %s --check-prefixes=CHECK,LITE
// RUN: qopt-opt --quantize-minmax="scheme=one-uint8 io-type=float" --qopt-verify-quantized=scheme=one-uint8 %s | FileCheck %s --check-prefixes=CHECK,ONE
// RUN: qopt-opt --quantize-minmax="scheme=one-uint8 tf-style-maxpool" %s | FileCheck %s --check-prefix=POOL
// RUN: qopt-opt --quantize-minmax=explain %s -o /dev/null 2>&1 | FileCheck %s --check-prefix=WHY

!v = tensor<1x2xf32>
!j = tensor<1x4xf32>

// The join's qparam passes back through the reshape, but not into a sigmoid.
// CHECK-LABEL: @join
// CHECK: qopt.abs {{.*}} -> tensor<2x[[Q:!quant.uniform<[iu]8:f32, 2.000000e\+00[:0-9-]*>]]>
// CHECK: qopt.logistic {{.*}}3.906250e-03
// CHECK-NEXT: qopt.quantize {{.*}} -> tensor<1x2x[[Q]]>
// CHECK: qopt.concatenation {{.*}} -> tensor<1x4x[[Q]]>
// WHY: remark: 'size' is int8 (scale 2.00000e+00, zero point -128) as the result of qopt.reshape asks of its operand
// WHY: remark: 'score' is requantized
// WHY: note: it is int8 (scale 3.90625e-03, zero point -128) as the scheme predefines for its function
// WHY: note: qopt.concatenation needs int8 (scale 2.00000e+00, zero point -128)
func.func @join(%x: tensor<2xf32> {qopt.range = array<f64: -9.0, 9.0>}, %y: !v {qopt.range = array<f64: -9.0, 9.0>}) -> !j {
  %shape = qopt.constant dense<[1, 2]> : tensor<2xi32>
  %0 = qopt.abs %x {qopt.names = ["size"], qopt.ranges = array<f64: 0.0, 9.0>} : (tensor<2xf32>) -> tensor<2xf32>
  %1 = qopt.reshape %0, %shape : (tensor<2xf32>, tensor<2xi32>) -> !v
  %2 = qopt.logistic %y {qopt.names = ["score"]} : (!v) -> !v
  %3 = qopt.concatenation %1, %2 {axis = 1, qopt.ranges = array<f64: 0.0, 510.0>} : (!v, !v) -> !j
  return %3 : !j
}

// A value that others read keeps a much finer scale.
// CHECK-LABEL: @shared
// CHECK: qopt.abs {{.*}}1.000000e+00
// CHECK: qopt.quantize {{.*}} -> tensor<1x2x!quant.uniform<{{.*}}4.000000e+00
func.func @shared(%x: !v {qopt.range = array<f64: -1020.0, 0.0>}) -> (!j, !v) {
  %0 = qopt.abs %x {qopt.ranges = array<f64: 0.0, 255.0>} : (!v) -> !v
  %1 = qopt.concatenation %0, %x {axis = 1, qopt.ranges = array<f64: -765.0, 255.0>} : (!v, !v) -> !j
  return %1, %0 : !j, !v
}

// CHECK-LABEL: @pool
// LITE: qopt.max_pool_2d {{.*}} -> tensor<1x1x1x1x!quant.uniform<i8:f32, 2.000000e+00:-1>>
// ONE: qopt.max_pool_2d {{.*}} -> tensor<1x1x1x1x!quant.uniform<u8:f32, 1.000000e+00>>
// POOL: qopt.max_pool_2d {{.*}} -> tensor<1x1x1x1x!quant.uniform<u8:f32, 2.000000e+00:128>>
// POOL: qopt.reshape {{.*}} -> tensor<1x!quant.uniform<u8:f32, 2.000000e+00:128>>
func.func @pool(%x: tensor<1x2x2x1xf32> {qopt.range = array<f64: -255.0, 255.0>}) -> tensor<1xf32> {
  %shape = qopt.constant dense<1> : tensor<1xi32>
  %0 = qopt.max_pool_2d %x {window = array<i64: 2, 2>, strides = array<i64: 2, 2>, qopt.ranges = array<f64: 0.0, 255.0>} : (tensor<1x2x2x1xf32>) -> tensor<1x1x1x1xf32>
  %1 = qopt.reshape %0, %shape : (tensor<1x1x1x1xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %1 : tensor<1xf32>
}

// The lowest float as a filler saturates, and the input sets the scale.
// CHECK-LABEL: @pad_sentinel
// LITE: qopt.constant dense<-128> : tensor<i8>
// ONE: qopt.constant dense<0> : tensor<ui8>
// CHECK: qopt.pad_v2 {{.*}} -> tensor<1x4x!quant.uniform<{{.*}}2.000000e+00
func.func @pad_sentinel(%x: !v {qopt.range = array<f64: -255.0, 255.0>}) -> !j {
  %cells = qopt.constant dense<[[0, 0], [1, 1]]> : tensor<2x2xi32>
  %lowest = qopt.constant dense<-3.40282347E+38> : tensor<f32>
  %0 = qopt.pad_v2 %x, %cells, %lowest : (!v, tensor<2x2xi32>, tensor<f32>) -> !j
  return %0 : !j
}

// A scale of 1 would clip at 255. Where ONE's zero point serves, it is kept.
// CHECK-LABEL: @integer_scale
// CHECK: qopt.floor {{.*}} -> tensor<1x2x!quant.uniform<{{.}}8:f32, 2.000000e+00
// LITE: qopt.ceil {{.*}} -> tensor<1x2x!quant.uniform<i8:f32, 1.000000e+00:-123>>
// ONE: qopt.ceil {{.*}} -> tensor<1x2x!quant.uniform<u8:f32, 1.000000e+00:128>>
// LITE: qopt.floor_mod {{.*}} -> tensor<1x2x!quant.uniform<i8:f32, 0.0078
// ONE: qopt.floor_mod {{.*}} -> tensor<1x2x!quant.uniform<u8:f32, 1.000000e+00>>
func.func @integer_scale(%x: !v {qopt.range = array<f64: 0.0, 380.0>}, %y: !v {qopt.range = array<f64: -5.0, 5.0>}) -> (!v, !v, !v) {
  %two = qopt.constant dense<2.0> : tensor<f32>
  %0 = qopt.floor %x : (!v) -> !v
  %1 = qopt.ceil %y : (!v) -> !v
  %2 = qopt.floor_mod %y, %two {qopt.ranges = array<f64: 0.0, 2.0>} : (!v, tensor<f32>) -> !v
  return %0, %1, %2 : !v, !v, !v
}

// The tanh's class reaches the change of type through the reshape, and x * x
// is converted back although it reads one value twice.
// CHECK-LABEL: @mixed
// CHECK: qopt.reshape
// CHECK-NEXT: %[[WIDE:.*]] = qopt.quantize {{.*}} -> tensor<2x!quant.uniform<i16:f32, 3.0517578125E-5>>
// CHECK-NEXT: %[[SQUARE:.*]] = qopt.mul %[[WIDE]], %[[WIDE]]
// CHECK-NEXT: qopt.quantize %[[SQUARE]] {{.*}}8:f32
// CHECK-NEXT: qopt.abs
func.func @mixed(%x: !v {qopt.range = array<f64: -1.0, 1.0>}) -> tensor<2xf32> {
  %shape = qopt.constant dense<2> : tensor<1xi32>
  %0 = qopt.tanh %x {qopt.ranges = array<f64: -0.7, 0.7>} : (!v) -> !v
  %1 = qopt.reshape %0, %shape : (!v, tensor<1xi32>) -> tensor<2xf32>
  %2 = qopt.mul %1, %1 {qopt.precision = "int16", qopt.ranges = array<f64: 0.0, 0.5>} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %3 = qopt.abs %2 {qopt.ranges = array<f64: 0.0, 0.5>} : (tensor<2xf32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

// Ranges from training win over recorded ones, and so do trained weights.
// CHECK-LABEL: @trained
// CHECK: qopt.quantize %arg0 {{.*}}8:f32, 5.000000e-01
// LITE: qopt.constant dense<{{\[\[}}4, 8], [-12, 16]]> {{.*}}!quant.uniform<i8:f32, 2.500000e-01>
// CHECK: qopt.fully_connected {{.*}} -> tensor<1x2x!quant.uniform<{{.}}8:f32, 5.000000e-01
// CHECK-NEXT: qopt.dequantize
// CHECK-NEXT: return
func.func @trained(%x: !v) -> !v {
  %w = qopt.constant dense<[[1.0, 2.0], [-3.0, 4.0]]> : tensor<2x2xf32>
  %0 = qopt.fake_quant %x {min = 0.0 : f32, max = 127.5 : f32} : (!v) -> !v
  %1 = qopt.fake_quant %w {min = -31.75 : f32, max = 31.75 : f32, narrow_range} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = qopt.fully_connected %0, %1 {qopt.ranges = array<f64: 0.0, 1.0>} : (!v, tensor<2x2xf32>) -> !v
  %3 = qopt.fake_quant %2 {min = -64.0 : f32, max = 63.5 : f32} : (!v) -> !v
  return %3 : !v
}
