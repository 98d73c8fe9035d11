// RUN: qopt-opt %s --split-input-file --convert-qopt-to-qint --verify-diagnostics

func.func @custom(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot run custom ops of unknown meaning: First, Second}}
  %0 = qopt.custom %x {code = "First"} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = qopt.custom %0 {code = "Second"} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = qopt.custom %1 {code = "First"} : (tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{qopt.relu has a shape that is not static; run --qopt-fix-shapes first}}
  %0 = qopt.relu %x : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
