//===- OpInterfaces.td - Shapes and scalar meanings --------*- tablegen -*-===//

#ifndef QOPT_DIALECT_QOPT_IR_OPINTERFACES_TD
#define QOPT_DIALECT_QOPT_IR_OPINTERFACES_TD

include "mlir/IR/OpBase.td"

def ShapeRuleOpInterface : OpInterface<"ShapeRuleOpInterface"> {
  let cppNamespace = "::mlir::qopt";
  let description = [{
    An op whose result shapes follow from its operands' shapes and from its
    constant operands. The one rule serves both to infer and to verify.
  }];
  let methods = [
    InterfaceMethod<[{
        Appends the shape of each result, or reports why the operands do not
        fit each other. Appends nothing if the shapes depend on an operand that
        is not a constant.
      }],
      "::llvm::LogicalResult", "inferShapes",
      (ins "::mlir::qopt::ResultShapes &":$shapes)>,
  ];
  // In the second round of verification, so that an importer can check types
  // and attributes before it asks for the shapes.
  let verifyWithRegions = 1;
  let verify = "return ::mlir::qopt::detail::verifyResultShapes($_op);";
}

def ElementwiseOpInterface : OpInterface<"ElementwiseOpInterface"> {
  let cppNamespace = "::mlir::qopt";
  let description = [{
    An op that computes each element of its one result from the elements of its
    broadcast operands. Its float code, its constant folding and its lookup
    table all follow from this one statement of its meaning.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds `arith` and `math` ops that compute one element, with the fused
        activation. Integers are signless, and a quantized value is the `f32`
        that it stands for.
      }],
      "::mlir::Value", "buildScalar",
      (ins "::mlir::OpBuilder &":$builder, "::mlir::ValueRange":$elements)>,
  ];
}

#endif // QOPT_DIALECT_QOPT_IR_OPINTERFACES_TD
