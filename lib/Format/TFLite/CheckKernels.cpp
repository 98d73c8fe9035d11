//===- CheckKernels.cpp - Whether a runtime can run a file ----------------===//

#include "Legalize.h"
#include "OpTable.h"

#include "qopt/Dialect/QOpt/IR/ControlOps.h"
#include "qopt/Dialect/QOpt/IR/MathOps.h"
#include "qopt/Dialect/QOpt/IR/MovementOps.h"
#include "qopt/Dialect/QOpt/IR/NNOps.h"
#include "qopt/Format/TFLite/TFLite.h"
#include "qopt/Quantizer/Annotations.h"
#include "qopt/Support/Names.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

static bool hasRealCodes(Value value) {
  return isReal(value) || isQuantized(value);
}

/// Returns the value whose type selects the kernel of `op`.
static Value getData(Operation *op) {
  if (auto layer = dyn_cast<WeightedOpInterface>(op))
    return layer.getInputOperand().get();
  if (isa<QuantizeOp>(op) && isReal(op->getOperand(0)))
    return op->getResult(0);
  for (ValueRange values :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    if (auto real = llvm::find_if(values, hasRealCodes); real != values.end())
      return *real;
  return op->getNumOperands() > 0 ? op->getOperands().back() : op->getResult(0);
}

/// Returns what `op` has that TFLite Micro's kernel for it lacks, or nothing.
static StringRef findMicroObstacle(Operation *op) {
  auto layer = dyn_cast<WeightedOpInterface>(op);
  if (!layer &&
      llvm::any_of(
          llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()),
          [](Type type) { return getElementTypeOrSelf(type).isInteger(64); }))
    return "with 64-bit integers";
  if (isa<DequantizeOp>(op) && !getQType(op->getOperand(0)))
    return "with a scale for each channel";
  if (!isa<DequantizeOp, DetectionPostProcessOp, EmbeddingLookupOp>(op) &&
      op->getNumOperands() > 1 && isReal(op->getOperand(0)) &&
      isQuantized(op->getOperand(1)))
    return "with a float input and integer weights";
  if (isa<Relu6Op>(op) &&
      op->getOperand(0).getType() != op->getResult(0).getType())
    return "that changes the scale";
  if (isa<AddOp>(op) && !hasRealCodes(op->getResult(0)) &&
      getFusedKindOf(op) != FusedKind::None)
    return "of integers with an activation";
  if (auto lstm = dyn_cast<LstmOp>(op);
      lstm && (getShape(lstm.getInput()).size() != 3 || !isPlainLstm(lstm)))
    return "in any but its plain form";
  return "";
}

/// Returns why `runtime` cannot run `op`, or nothing.
static std::string findObstacle(Operation *op, const RuntimeProfile &runtime) {
  if (!isa<QOptDialect>(op->getDialect()) ||
      isa<ConstantOp, VariableOp, YieldOp>(op))
    return "";
  // The state of an LSTM is part of its operator.
  if (isa<ReadVariableOp, AssignVariableOp>(op) &&
      llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   [](Value state) {
                     return isa_and_present<LstmOp>(state.getDefiningOp()) ||
                            llvm::any_of(state.getUsers(),
                                         llvm::IsaPred<LstmOp>);
                   }))
    return "";
  if (!runtime.hasFloats &&
      llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   isReal))
    return "in float";
  Value data =
      op->getNumOperands() + op->getNumResults() > 0 ? getData(op) : nullptr;
  if (!runtime.hasKernel(op,
                         data ? getKernelType(data) : KernelTypes::Integer)) {
    if (!data || !hasRealCodes(data))
      return "on integers";
    QType type = getQType(data);
    return type ? "in " + stringify(getPrecision(type)).str() : "in float";
  }
  return runtime.isMicro ? findMicroObstacle(op).str() : "";
}

LogicalResult tflite::checkKernels(ModuleOp module,
                                   const RuntimeProfile &runtime) {
  // Whatever legalizing has left, a runtime with all of the builtins takes.
  if (runtime.others != KernelTypes::None)
    return success();
  llvm::MapVector<std::string, Operation *, llvm::StringMap<unsigned>> problems;
  module.walk([&](Operation *op) {
    // The ops between these and a float op say more.
    if (!runtime.hasFloats && isa<QuantizeOp, DequantizeOp>(op) &&
        (isa<QuantizeOp>(op)
             ? !isa<BlockArgument>(op->getOperand(0)) &&
                   isReal(op->getOperand(0))
             : !llvm::all_of(op->getUsers(), llvm::IsaPred<func::ReturnOp>)))
      return;
    if (std::string obstacle = findObstacle(op, runtime); !obstacle.empty())
      problems.try_emplace((getBuiltinName(op) + " " + obstacle).str(), op);
  });
  if (problems.empty())
    return success();
  InFlightDiagnostic error =
      emitError(UnknownLoc::get(module.getContext()))
      << runtime.title << " cannot run "
      << llvm::join(llvm::make_first_range(problems), ", ");
  for (auto &[problem, op] : problems)
    if (op->getNumResults() > 0 && !getTensorName(op->getResult(0)).empty())
      error.attachNote() << getBuiltinName(op) << " gives '"
                         << shortenNames(
                                getTensorName(op->getResult(0)).str())[0]
                         << "'";
  return error;
}
