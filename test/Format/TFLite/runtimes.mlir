// RUN: qopt-opt %s --split-input-file --verify-diagnostics --qopt-legalize-for-export | FileCheck %s

!narrow = tensor<4x!quant.uniform<i8:f32, 0.5>>
!fine = tensor<4x!quant.uniform<i8:f32, 0.25>>
!wide = tensor<4x!quant.uniform<i16:f32, 0.125>>
module attributes {qopt.runtime = "micro"} {
  // CHECK-LABEL: @micro
  // CHECK: qopt.relu6 {{.*}} : (tensor<4x[[SAME:.*]]>) -> tensor<4x[[SAME]]>
  // CHECK-NEXT: qopt.quantize
  // CHECK-NEXT: qopt.quantize {{.*}}<i8{{.*}} -> {{.*}}<i16
  // CHECK-NEXT: qopt.dequantize
  // CHECK-NEXT: qopt.exp {{.*}} -> tensor<4xf32>
  func.func @micro(%x: !narrow) -> !wide {
    %0 = qopt.relu6 %x : (!narrow) -> !fine
    %1 = qopt.quantize %0 : (!fine) -> !wide
    %2 = qopt.exp %1 : (!wide) -> !wide
    return %2 : !wide
  }
}

// -----

// expected-error @unknown {{TFLite Micro cannot run GELU in float, POW in float}}
module attributes {qopt.runtime = "micro"} {
  func.func @refused(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = qopt.gelu %x : (tensor<4xf32>) -> tensor<4xf32>
    %1 = qopt.pow %0, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}
