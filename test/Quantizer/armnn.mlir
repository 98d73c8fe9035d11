// RUN: qopt-opt --quantize-minmax="scheme=armnn-u8 static-ranges range=b=0:5.1" %s | FileCheck %s --check-prefix=U8
// RUN: qopt-opt --quantize-minmax="scheme=armnn-s8 static-ranges range=b=0:5.1" %s | FileCheck %s --check-prefix=S8
// RUN: qopt-opt --quantize-minmax="scheme=armnn-s16 static-ranges range=b=0:5.1" %s | FileCheck %s --check-prefix=S16

// Worked out by hand: a has [-15, 15], b [0, 5.1], the sum [-20, 20] and the
// batch norm [-15, 15]. The mean is all zeros, which counts as [0, 1]; the
// variance is constant; gamma has [-1, 3] and beta [-2.55, 0].

// U8: @main(%arg0: tensor<1x2x!quant.uniform<u8:f32, 0.11764705{{[0-9]*}}:128>>
// U8-SAME: %arg1: tensor<1x2x!quant.uniform<u8:f32, 0.01999999{{[0-9]*}}>>
// U8: dense<0> {{.*}}!quant.uniform<u8:f32, 0.00392156{{[0-9]*}}>>
// U8: dense<255> {{.*}}!quant.uniform<u8:f32, 0.01568627{{[0-9]*}}>>
// U8: "gamma"]} dense<[0, 255]> {{.*}}!quant.uniform<u8:f32, 0.01568627{{[0-9]*}}:64>>
// U8: dense<[0, 155]> {{.*}}!quant.uniform<u8:f32, 0.00999999{{[0-9]*}}:255>>
// U8: qopt.add %arg0, %arg1 {{.*}} -> tensor<1x2x!quant.uniform<u8:f32, 0.15686275{{[0-9]*}}:128>>
// U8: qopt.batch_norm {{.*}} -> tensor<1x2x!quant.uniform<u8:f32, 0.11764705{{[0-9]*}}:128>>

// S8: @main(%arg0: tensor<1x2x!quant.uniform<i8:f32, 0.11764705{{[0-9]*}}>>
// S8-SAME: %arg1: tensor<1x2x!quant.uniform<i8:f32, 0.01999999{{[0-9]*}}:-128>>
// S8: "gamma"]} dense<[-128, 127]> {{.*}}!quant.uniform<i8:f32, 0.01568627{{[0-9]*}}:-64>>
// S8: qopt.add %arg0, %arg1 {{.*}} -> tensor<1x2x!quant.uniform<i8:f32, 0.15686275{{[0-9]*}}>>

// S16: @main(%arg0: tensor<1x2x!quant.uniform<i16:f32, 4.577776{{[0-9]*}}E-4>>
// S16: "gamma"]} dense<[-10922, 32767]> {{.*}}!quant.uniform<i16:f32, 9.155552{{[0-9]*}}E-5>>
// S16: qopt.add %arg0, %arg1 {{.*}} -> tensor<1x2x!quant.uniform<i16:f32, 6.103701{{[0-9]*}}E-4>>

!v = tensor<1x2xf32>
!c = tensor<2xf32>

func.func @main(%a: !v {qopt.name = "a"}, %b: !v {qopt.name = "b"}) -> !v {
  %mean = qopt.constant dense<0.0> : !c
  %variance = qopt.constant dense<4.0> : !c
  %gamma = qopt.constant {qopt.names = ["gamma"]} dense<[-1.0, 3.0]> : !c
  %beta = qopt.constant dense<[-2.55, -1.0]> : !c
  %0 = qopt.add %a, %b : (!v, !v) -> !v
  %1 = qopt.batch_norm %0, %mean, %variance, %gamma, %beta : (!v, !c, !c, !c, !c) -> !v
  return %1 : !v
}
