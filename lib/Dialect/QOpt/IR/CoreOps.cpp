//===- CoreOps.cpp - Constants and changes of qparam ----------------------===//

#include "ShapeRules.h"

using namespace mlir;
using namespace mlir::qopt;

ParseResult ConstantOp::parse(OpAsmParser &parser, OperationState &state) {
  DenseElementsAttr value;
  if (parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseAttribute(value, getValueAttrName(state.name),
                            state.attributes))
    return failure();
  Type type = value.getType();
  if (succeeded(parser.parseOptionalArrow()) && parser.parseType(type))
    return failure();
  state.addTypes(type);
  return success();
}

void ConstantOp::print(OpAsmPrinter &printer) {
  printer.printOptionalAttrDict((*this)->getAttrs(), {getValueAttrName()});
  printer << ' ' << getValue();
  if (getValue().getType() != getType())
    printer << " -> " << getType();
}

LogicalResult ConstantOp::verify() {
  return verifyStorage(*this, getValue(), getType());
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/CoreOps.cpp.inc"
