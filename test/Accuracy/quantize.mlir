// RUN: %samples %t.npy 64 -1:1 0:4
// RUN: qopt-opt %s --quantize=data=%t.npy | FileCheck %s
// RUN: qopt-opt %s --quantize="calib=%t.npy scheme=int16x8 io-type=quantized,float keep-ranges" \
// RUN:   | FileCheck %s --check-prefix=FLAGS
// RUN: not qopt-opt %s --quantize="data=%t.npy min-sqnr=high" 2>&1 | FileCheck %s --check-prefix=WRONG

// CHECK: qopt.quantize
// CHECK: qopt.fully_connected {{.*}} -> tensor<1x2x!quant.uniform<i8
// CHECK: qopt.dequantize

// FLAGS: @main(%arg0: tensor<1x2x!quant.uniform<i16{{.*}}qopt.range = {{.*}} -> tensor<1x2xf32>

// WRONG: 'high' is not a value of the option 'min-sqnr
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = qopt.constant dense<[[1.0, 0.5], [-0.5, 1.0]]> : tensor<2x2xf32>
  %0 = qopt.fully_connected %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}
