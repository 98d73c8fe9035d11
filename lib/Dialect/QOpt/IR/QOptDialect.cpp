//===- QOptDialect.cpp - The qopt dialect and its syntax ------------------===//

#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qopt;

#include "qopt/Dialect/QOpt/IR/OpInterfaces.cpp.inc"
#include "qopt/Dialect/QOpt/IR/QOptDialect.cpp.inc"
#include "qopt/Dialect/QOpt/IR/QOptEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qopt/Dialect/QOpt/IR/QOptAttrs.cpp.inc"

void QOptDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qopt/Dialect/QOpt/IR/QOptAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qopt/Dialect/QOpt/IR/CoreOps.cpp.inc"
      >();
  registerControlOps();
  registerMathOps();
  registerMovementOps();
  registerNNOps();
  registerFolders();
}

Operation *QOptDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  auto elements = dyn_cast<DenseElementsAttr>(value);
  if (!elements || !cast<ShapedType>(type).hasStaticShape())
    return nullptr;
  return ConstantOp::create(builder, loc, type, elements);
}

//===----------------------------------------------------------------------===//
// The syntax that all ops share
//===----------------------------------------------------------------------===//

static ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SMLoc operandsLoc = parser.getCurrentLocation();
  FunctionType type;
  if (parser.parseOperandList(operands) ||
      parser.parseCommaSeparatedList(
          OpAsmParser::Delimiter::OptionalParen,
          [&] { return parser.parseRegion(*state.addRegion()); }) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      (succeeded(parser.parseOptionalColon()) && parser.parseType(type)))
    return failure();
  if (failed(state.name.verifyInherentAttrs(state.attributes, [&] {
        return parser.emitError(parser.getNameLoc())
               << "'" << state.name << "' op ";
      })))
    return failure();
  if (!type)
    type = parser.getBuilder().getFunctionType({}, {});
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), operandsLoc,
                                state.operands);
}

static void printOp(Operation *op, OpAsmPrinter &printer) {
  if (op->getNumOperands())
    printer << ' ' << op->getOperands();
  if (op->getNumRegions()) {
    printer << " (";
    llvm::interleaveComma(op->getRegions(), printer,
                          [&](Region &region) { printer.printRegion(region); });
    printer << ')';
  }

  OwningOpRef<Operation *> defaults =
      Operation::create(OperationState(op->getLoc(), op->getName()));
  SmallVector<StringRef> elided;
  for (NamedAttribute attribute : defaults->getAttrs())
    if (op->getAttr(attribute.getName()) == attribute.getValue())
      elided.push_back(attribute.getName());
  printer.printOptionalAttrDict(op->getAttrs(), elided);

  if (op->getNumOperands() || op->getNumResults()) {
    printer << " : ";
    printer.printFunctionalType(op);
  }
}

std::optional<Dialect::ParseOpHook>
QOptDialect::getParseOperationHook(StringRef opName) const {
  if (!RegisteredOperationName::lookup(opName, getContext()))
    return std::nullopt;
  return ParseOpHook(parseOp);
}

llvm::unique_function<void(Operation *, OpAsmPrinter &)>
QOptDialect::getOperationPrinter(Operation *op) const {
  return printOp;
}
