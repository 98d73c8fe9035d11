// RUN: acme-compile %s --qopt-decompose | FileCheck %s --check-prefix=PARTS

// A folder of raw files, each with one sample.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %python -c "import struct; [open(f'{i}', 'wb').write(struct.pack('2f', i / 32 - 1, i * 7 %% 64 / 32)) for i in range(64)]"
// RUN: acme-compile %s --quantize="data=%t io-type=quantized" | FileCheck %s
// RUN: acme-compile %s --quantize=data=%t --convert-qopt-to-qint | FileCheck %s --check-prefix=QINT

// PARTS: qopt.constant dense<{{\[}}[1.000000e+00, -2.000000e+00], [5.000000e-01, 1.500000e+00]]>
// PARTS: qopt.fully_connected {{.*}}qopt.names = ["dense"]
// PARTS: qopt.logistic

// CHECK: qopt.fully_connected {{.*}} -> tensor<1x2x!quant.uniform<i8
// CHECK: qopt.logistic {{.*}} -> tensor<1x2x!quant.uniform<i8:f32, 3.906250e-03:-128>>

// QINT: qint.conv
// QINT: qint.lookup
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %weights = arith.constant dense<[[1.0, 0.5], [-2.0, 1.5]]> : tensor<2x2xf32>
  %bias = arith.constant dense<[2.0, -1.0]> : tensor<2xf32>
  %0 = acme.dense %x, %weights, %bias {qopt.names = ["dense"]}
      : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %1 = acme.squash %0 : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %1 : tensor<1x2xf32>
}
