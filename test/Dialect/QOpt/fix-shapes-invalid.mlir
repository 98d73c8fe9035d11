// RUN: qopt-opt %s --qopt-fix-shapes --split-input-file --verify-diagnostics

// expected-error @+1 {{give its shape with --input-shape}}
func.func @dynamic_width(%x: tensor<1x?xf32>) {
  return
}

// -----

func.func @axes_from_data(%x: tensor<2xf32>, %axes: tensor<1xi32>) -> tensor<f32> {
  // expected-error @+1 {{shape depends on the data}}
  %0 = qopt.sum %x, %axes : (tensor<2xf32>, tensor<1xi32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @empty_input(%x: tensor<0xf32>) -> tensor<f32> {
  %axes = qopt.constant dense<0> : tensor<1xi32>
  // expected-error @+1 {{empty tensor}}
  %0 = qopt.reduce_max %x, %axes : (tensor<0xf32>, tensor<1xi32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @growing_loop(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{has a body with results of ('tensor<2xf32>'), but needs ('tensor<1xf32>')}}
  %0 = qopt.while %x ({
  ^bb0(%y: tensor<?xf32>):
    %more = qopt.constant dense<true> : tensor<i1>
    qopt.yield %more : (tensor<i1>) -> ()
  }, {
  ^bb0(%y: tensor<?xf32>):
    %twice = qopt.concatenation %y, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    qopt.yield %twice : (tensor<?xf32>) -> ()
  }) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
