// A small float model with the ranges that calibration would record. Try:
//
//   qopt-opt --quantize-minmax examples/classifier.mlir
//   qopt-opt --quantize-minmax="scheme=one-uint8 explain" examples/classifier.mlir

// An argument states its range as `qopt.range`.
func.func @main(%image: tensor<1x4x4x1xf32> {qopt.name = "image", qopt.range = array<f64: -1.0, 1.0>})
    -> (tensor<1x3xf32> {qopt.name = "probabilities"}) {
  // Weights need no range. Each of the two filters gets a scale of its own.
  %filters = qopt.constant dense<[[[[0.5], [-0.25]], [[1.0], [0.75]]],
                                  [[[0.02], [0.01]], [[-0.04], [0.03]]]]> : tensor<2x2x2x1xf32>
  %bias = qopt.constant dense<[0.1, -0.01]> : tensor<2xf32>
  %sums = qopt.conv_2d %image, %filters, %bias {strides = array<i64: 2, 2>}
      : (tensor<1x4x4x1xf32>, tensor<2x2x2x1xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>

  // This folds into the convolution, and its range follows from its meaning.
  %features = qopt.relu6 %sums {qopt.names = ["features"]}
      : (tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>

  // A reshape only moves codes, so it keeps its operand's scale and zero point.
  %shape = qopt.constant dense<[1, 8]> : tensor<2xi32>
  %flat = qopt.reshape %features, %shape : (tensor<1x2x2x2xf32>, tensor<2xi32>) -> tensor<1x8xf32>

  // An op states its range as `qopt.ranges`, with a pair for each result.
  %weights = qopt.constant dense<[[0.3, -0.2, 0.1, 0.5, -0.4, 0.2, 0.1, 0.0],
                                  [-0.1, 0.4, 0.2, -0.3, 0.6, -0.5, 0.3, 0.1],
                                  [0.2, 0.1, -0.6, 0.1, 0.1, 0.3, -0.2, 0.4]]> : tensor<3x8xf32>
  %logits = qopt.fully_connected %flat, %weights
      {qopt.names = ["logits"], qopt.ranges = array<f64: -2.0, 3.1>}
      : (tensor<1x8xf32>, tensor<3x8xf32>) -> tensor<1x3xf32>

  // The scheme predefines a softmax's scale and zero point.
  %probabilities = qopt.softmax %logits : (tensor<1x3xf32>) -> tensor<1x3xf32>
  return %probabilities : tensor<1x3xf32>
}
