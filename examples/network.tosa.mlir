// A small float network in TOSA: two convolutions with a shortcut, a pool, a
// fully connected layer and a softmax.
func.func @main(%image: tensor<1x7x7x2xf32> {qopt.name = "image"}) -> (tensor<1x1x3xf32> {qopt.name = "shares"}) {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %filters = "tosa.const"() <{values = dense<[
      [[[0.5, -0.3], [0.2, 0.7]], [[-0.6, 0.1], [0.4, 0.3]]], [[[-0.2, 0.8], [0.3, -0.5]], [[0.1, 0.2], [0.9, -0.4]]],
      [[[0.7, 0.2], [-0.8, 0.1]], [[0.3, -0.3], [0.2, 0.6]]], [[[-0.4, -0.1], [0.5, 0.2]], [[0.6, 0.4], [-0.7, 0.3]]]]>
      : tensor<4x2x2x2xf32>}> : () -> tensor<4x2x2x2xf32>
  %bias = "tosa.const"() <{values = dense<[0.1, -0.2, 0.3, 0.0]> : tensor<4xf32>}> : () -> tensor<4xf32>
  %0 = tosa.conv2d %image, %filters, %bias, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 0, 1, 0>, stride = array<i64: 2, 2>}
      : (tensor<1x7x7x2xf32>, tensor<4x2x2x2xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x4xf32>
  %1 = tosa.clamp %0 {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>

  %taps = "tosa.const"() <{values = dense<[[[[0.3], [-0.5], [0.2], [0.6]], [[0.8], [0.4], [-0.7], [0.1]]]]>
      : tensor<1x2x4x1xf32>}> : () -> tensor<1x2x4x1xf32>
  %2 = tosa.depthwise_conv2d %1, %taps, %zero, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 1>, stride = array<i64: 1, 1>}
      : (tensor<1x4x4x4xf32>, tensor<1x2x4x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x4xf32>
  %3 = tosa.add %1, %2 : (tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
  %4 = tosa.avg_pool2d %3, %zero, %zero
      {acc_type = f32, kernel = array<i64: 4, 4>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
      : (tensor<1x4x4x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x1x1x4xf32>

  %row = tosa.const_shape {values = dense<[1, 1, 4]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %5 = tosa.reshape %4, %row : (tensor<1x1x1x4xf32>, !tosa.shape<3>) -> tensor<1x1x4xf32>
  %weights = "tosa.const"() <{values = dense<[[[1.5, -2.0, 0.3], [-1.0, 2.5, 0.7], [2.0, 0.4, -1.8], [-0.6, -1.1, 2.2]]]>
      : tensor<1x4x3xf32>}> : () -> tensor<1x4x3xf32>
  %logits = tosa.matmul %5, %weights, %zero, %zero
      : (tensor<1x1x4xf32>, tensor<1x4x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x1x3xf32>

  %top = tosa.reduce_max %logits {axis = 2 : i32} : (tensor<1x1x3xf32>) -> tensor<1x1x1xf32>
  %6 = tosa.sub %logits, %top : (tensor<1x1x3xf32>, tensor<1x1x1xf32>) -> tensor<1x1x3xf32>
  %7 = tosa.exp %6 : (tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  %8 = tosa.reduce_sum %7 {axis = 2 : i32} : (tensor<1x1x3xf32>) -> tensor<1x1x1xf32>
  %9 = tosa.reciprocal %8 : (tensor<1x1x1xf32>) -> tensor<1x1x1xf32>
  %shares = tosa.mul %7, %9, %shift : (tensor<1x1x3xf32>, tensor<1x1x1xf32>, tensor<1xi8>) -> tensor<1x1x3xf32>
  return %shares : tensor<1x1x3xf32>
}
