// RUN: qopt-opt %s --kernel-fuse | FileCheck %s

#same = affine_map<(i) -> (i)>
#unary = {indexing_maps = [#same, #same], iterator_types = ["parallel"]}

// CHECK-LABEL: @chain
// CHECK:         linalg.generic
// CHECK:           math.exp
// CHECK-NEXT:      arith.negf
// CHECK-NOT:     linalg.generic
func.func @chain(%x: tensor<8xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %0 = linalg.generic #unary ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %1 = linalg.generic #unary ins(%0 : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// Fusing would compute each exponential 100 times.
// CHECK-LABEL: @broadcast
// CHECK:         math.exp
// CHECK:         linalg.generic
// CHECK:         arith.negf
func.func @broadcast(%x: tensor<8xf32>) -> tensor<100x8xf32> {
  %row = tensor.empty() : tensor<8xf32>
  %0 = linalg.generic #unary ins(%x : tensor<8xf32>) outs(%row : tensor<8xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %rows = tensor.empty() : tensor<100x8xf32>
  %1 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%0 : tensor<8xf32>) outs(%rows : tensor<100x8xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.negf %a : f32
    linalg.yield %r : f32
  } -> tensor<100x8xf32>
  return %1 : tensor<100x8xf32>
}
