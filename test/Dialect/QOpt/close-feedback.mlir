// RUN: qopt-opt %s --qopt-close-feedback=feedback=next=h | FileCheck %s --check-prefixes=CHECK,DROP
// RUN: qopt-opt %s --qopt-close-feedback="feedback=next=h keep-outputs" | FileCheck %s --check-prefixes=CHECK,KEEP

// CHECK: func.func @main(%[[X:[^:]*]]: tensor<2xf32> {qopt.name = "x"})
// CHECK: %[[H:.*]] = qopt.read_variable {variable = @feedback}
// CHECK: %[[NEXT:.*]] = qopt.add %[[X]], %[[H]]
// CHECK: %[[Y:.*]] = qopt.tanh
// CHECK: qopt.assign_variable %[[NEXT]] {variable = @feedback}
// DROP: return %[[Y]] :
// KEEP: return %[[Y]], %[[NEXT]] :
// CHECK: qopt.variable {sym_name = "feedback", type = tensor<2xf32>}
func.func @main(%x: tensor<2xf32> {qopt.name = "x"}, %h: tensor<2xf32> {qopt.name = "h"})
    -> (tensor<2xf32> {qopt.name = "y"}, tensor<2xf32> {qopt.name = "next"}) {
  %0 = qopt.add %x, %h : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %1 = qopt.tanh %0 : (tensor<2xf32>) -> tensor<2xf32>
  return %1, %0 : tensor<2xf32>, tensor<2xf32>
}
