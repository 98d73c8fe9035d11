//===- ControlOps.cpp - State and control flow ----------------------------===//

#include "qopt/Dialect/QOpt/IR/ControlOps.h"

#include "ShapeRules.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::qopt;

void QOptDialect::registerControlOps() {
  addOperations<
#define GET_OP_LIST
#include "qopt/Dialect/QOpt/IR/ControlOps.cpp.inc"
      >();
}

/// Returns whether one value could have both types.
static bool isCompatible(Type lhs, Type rhs) {
  return isa<RankedTensorType>(lhs) && isa<RankedTensorType>(rhs) &&
         getElementTypeOrSelf(lhs) == getElementTypeOrSelf(rhs) &&
         succeeded(verifyCompatibleShape(lhs, rhs));
}

static LogicalResult requireTypes(Operation *op, StringRef role,
                                  TypeRange actual, TypeRange expected) {
  if (llvm::equal(actual, expected, isCompatible))
    return success();
  return op->emitOpError() << "has " << role << " of (" << actual
                           << "), but needs (" << expected << ")";
}

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

LogicalResult VariableOp::verify() {
  if (!getInitialValueAttr())
    return success();
  return verifyStorage(*this, getInitialValueAttr(), getType());
}

static LogicalResult verifyAccess(Operation *op, FlatSymbolRefAttr name,
                                  Type type, SymbolTableCollection &symbols) {
  auto variable = symbols.lookupNearestSymbolFrom<VariableOp>(op, name);
  if (!variable)
    return op->emitOpError() << name << " is not a variable";
  return requireTypes(op, "a value", type, variable.getType());
}

LogicalResult ReadVariableOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, getVariableAttr(), getType(), symbols);
}

LogicalResult
AssignVariableOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, getVariableAttr(), getValue().getType(), symbols);
}

LogicalResult CallOnceOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto callee = dyn_cast_if_present<FunctionOpInterface>(
      symbols.lookupNearestSymbolFrom(*this, getCalleeAttr()));
  if (!callee || callee.isExternal() || callee.getNumArguments() ||
      callee.getNumResults())
    return emitOpError() << getCalleeAttr()
                         << " is not a function without arguments and results";
  return success();
}

//===----------------------------------------------------------------------===//
// Recurrent layers
//===----------------------------------------------------------------------===//

/// Checks the input of a recurrent layer, and appends its output's shape.
/// Returns the batch.
static FailureOr<int64_t> inferSequenceShape(Operation *op, bool timeMajor,
                                             int64_t inputs, int64_t outputs,
                                             ResultShapes &shapes) {
  Value input = op->getOperand(0);
  if (failed(requireRank(op, input, "an input", 2, 3)))
    return failure();
  Extents &shape = shapes.emplace_back(getShape(input));
  shape.back() = inputs;
  if (failed(requireShape(op, input, "an input", shape)))
    return failure();
  shape.back() = outputs;
  return shape[timeMajor && shape.size() == 3];
}

/// Checks a state of `count` values for each of `batch`, and appends its shape
/// for the new state.
static LogicalResult inferStateShape(Operation *op, Value state, int64_t batch,
                                     int64_t count, ResultShapes &shapes) {
  Value next = op->getResult(shapes.size());
  if (getElementTypeOrSelf(state) != getElementTypeOrSelf(next))
    return op->emitOpError("changes the type of its state");
  shapes.emplace_back(getShape(state));
  return requireShape(op, state, "a state", {batch, count});
}

/// Checks that a quantized layer has no float operand, and that a float one has
/// quantized weights at most.
static LogicalResult requireOneArithmetic(Operation *op, ValueRange others) {
  bool quantized = isQuantized(op->getOperand(0));
  auto isFloat = [](Value value) {
    return getElementTypeOrSelf(value).isF32();
  };
  if (quantized ? llvm::any_of(op->getOperands(), isFloat)
                : llvm::any_of(others, [&](Value value) {
                    return value && !isFloat(value);
                  }))
    return op->emitOpError("mixes float and integer arithmetic");
  return success();
}

LogicalResult LstmOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireWeights(*this, getInputToOutput(), "weights", 2)) ||
      (getProjection() &&
       failed(requireWeights(*this, getProjection(), "a projection", 2))) ||
      failed(requireOneArithmetic(*this, {getInputBias(), getForgetBias(),
                                          getCellBias(), getOutputBias(),
                                          getProjectionBias(), getOutputState(),
                                          getCellState()})))
    return failure();
  int64_t cells = getShape(getInputToOutput())[0];
  int64_t inputs = getShape(getInputToOutput())[1];
  int64_t outputs = getProjection() ? getShape(getProjection())[0] : cells;

  auto require = [&](ArrayRef<Value> values, StringRef role,
                     ArrayRef<int64_t> shape) {
    return llvm::all_of(values, [&](Value value) {
      return succeeded(requireShape(*this, value, role, shape));
    });
  };
  if (!require({getInputToInput(), getInputToForget(), getInputToCell()},
               "weights", {cells, inputs}) ||
      !require({getRecurrentToInput(), getRecurrentToForget(),
                getRecurrentToCell(), getRecurrentToOutput()},
               "recurrent weights",
               getDiagonalRecurrent() ? Extents{outputs}
                                      : Extents{cells, outputs}) ||
      !require({getCellToInput(), getCellToForget(), getCellToOutput(),
                getInputBias(), getForgetBias(), getCellBias(), getOutputBias(),
                getInputNorm(), getForgetNorm(), getCellNorm(),
                getOutputNorm()},
               "a parameter", cells) ||
      !require(Value(getProjection()), "a projection", {outputs, cells}) ||
      !require(Value(getProjectionBias()), "a bias", outputs))
    return failure();

  bool gate = !!getInputToInput(), peephole = !!getCellToForget();
  bool norm = !!getForgetNorm();
  if (!!getRecurrentToInput() != gate || !!getInputBias() != gate ||
      !!getCellToInput() != (gate && peephole) ||
      !!getCellToOutput() != peephole || !!getInputNorm() != (gate && norm) ||
      !!getCellNorm() != norm || !!getOutputNorm() != norm ||
      (getProjectionBias() && !getProjection()) ||
      (getDiagonalRecurrent() && outputs != cells))
    return emitOpError("has only some of the operands of its input gate, its "
                       "peepholes, its normalization or its projection");
  if (isQuantized(getInput())) {
    ArrayAttr types = getIntermediatesAttr();
    auto isGiven = [](Attribute type) {
      return isa<quant::UniformQuantizedType>(cast<TypeAttr>(type).getValue());
    };
    if (!types || types.size() != 5 ||
        !llvm::all_of(types.getValue().drop_front(norm ? !gate : 4), isGiven))
      return emitOpError("needs the quantized types of five intermediates");
  }

  FailureOr<int64_t> batch =
      inferSequenceShape(*this, getTimeMajor(), inputs, outputs, shapes);
  if (failed(batch) ||
      failed(inferStateShape(*this, getOutputState(), *batch, outputs, shapes)))
    return failure();
  return inferStateShape(*this, getCellState(), *batch, cells, shapes);
}

LogicalResult RnnOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireWeights(*this, getWeights(), "weights", 2)))
    return failure();
  int64_t units = getShape(getWeights())[0];
  FailureOr<int64_t> batch = inferSequenceShape(
      *this, getTimeMajor(), getShape(getWeights())[1], units, shapes);
  if (failed(batch) ||
      failed(requireShape(*this, getRecurrent(), "recurrent weights",
                          {units, units})) ||
      failed(requireShape(*this, getBias(), "a bias", units)))
    return failure();
  return inferStateShape(*this, getState(), *batch, units, shapes);
}

LogicalResult SvdfOp::inferShapes(ResultShapes &shapes) {
  if (failed(requireWeights(*this, getFeatureWeights(), "weights", 2)) ||
      failed(requireWeights(*this, getTimeWeights(), "weights", 2)) ||
      failed(requireRank(*this, getInput(), "an input", 2)) ||
      failed(requireOneArithmetic(*this, {getBias(), getState()})))
    return failure();
  ArrayRef<int64_t> features = getShape(getFeatureWeights());
  int64_t memory = getShape(getTimeWeights())[1];
  FailureOr<int64_t> units = divideExtent(*this, features[0], getRank());
  if (failed(units) ||
      failed(requireShape(*this, getTimeWeights(), "time weights",
                          {features[0], memory})) ||
      failed(requireShape(*this, getBias(), "a bias", *units)))
    return failure();
  FailureOr<int64_t> batch = inferSequenceShape(*this, /*timeMajor=*/false,
                                                features[1], *units, shapes);
  if (failed(batch))
    return failure();
  return inferStateShape(*this, getState(), *batch, features[0] * memory,
                         shapes);
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

/// Checks that `region` takes `inputs`, and returns what it yields.
static FailureOr<OperandRange> verifyRegion(Operation *op, Region &region,
                                            ValueRange inputs) {
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield)
    return op->emitOpError("needs a qopt.yield at the end of each region");
  if (failed(requireTypes(op, "a region with arguments",
                          region.getArgumentTypes(), inputs.getTypes())))
    return failure();
  return yield.getValues();
}

LogicalResult IfOp::verifyRegions() {
  for (Region *region : getRegions()) {
    FailureOr<OperandRange> values = verifyRegion(*this, *region, getInputs());
    if (failed(values) ||
        failed(requireTypes(*this, "a branch with results", values->getTypes(),
                            getResultTypes())))
      return failure();
  }
  return requireCount(*this, getCondition(), "a condition");
}

LogicalResult WhileOp::verifyRegions() {
  FailureOr<OperandRange> test =
      verifyRegion(*this, getCondition(), getInputs());
  if (failed(test))
    return failure();
  if (test->size() != 1 || !getElementTypeOrSelf(test->front()).isInteger(1))
    return emitOpError("needs one tensor of i1 as its condition");
  FailureOr<OperandRange> next = verifyRegion(*this, getBody(), getInputs());
  if (failed(next) ||
      failed(requireCount(*this, test->front(), "a condition")) ||
      failed(requireTypes(*this, "a body with results", next->getTypes(),
                          getBody().getArgumentTypes())))
    return failure();
  return requireTypes(*this, "results", getResultTypes(),
                      getBody().getArgumentTypes());
}

#define GET_OP_CLASSES
#include "qopt/Dialect/QOpt/IR/ControlOps.cpp.inc"

bool qopt::isPlainLstm(LstmOp lstm) {
  return lstm.getInputToInput() && lstm.getActivation() == Activation::Tanh &&
         !lstm.getCellToForget() && !lstm.getProjection() &&
         !lstm.getForgetNorm() && !lstm.getDiagonalRecurrent();
}
