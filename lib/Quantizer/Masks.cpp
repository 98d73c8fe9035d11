//===- Masks.cpp - Masks that the samples may never use -------------------===//

// Samples are often all of full length. Ranges from those leave no room for the
// number that masks a padded token, so the graph has to say where it can be.

#include "qopt/Quantizer/Transforms.h"

using namespace mlir;
using namespace mlir::qopt;

static bool passesMaskOn(Operation *op) {
  return op && (isPropagating(op) ||
                (isa<ElementwiseOpInterface>(op) && !getBoundedFunction(op)));
}

static bool holdsHugeNumber(Value value) {
  if (!getConstant(value) || !isReal(value))
    return isa<BlockArgument>(value) && hasSentinel(value);
  return llvm::any_of(readReals(value), [](float element) {
    return std::abs(element) >= kMaskMagnitude;
  });
}

SetVector<Value> qopt::findMaskedTensors(func::FuncOp function) {
  DenseSet<Value> reachesSoftmax;
  for (Operation &op : llvm::reverse(function.front()))
    if (getBoundedFunction(&op) == BoundedFunction::Softmax ||
        (passesMaskOn(&op) && llvm::any_of(op.getResults(), [&](Value result) {
           return isReal(result) && reachesSoftmax.contains(result);
         })))
      reachesSoftmax.insert_range(op.getOperands());

  SetVector<Value> masked;
  for (Operation &op : function.getOps())
    for (Value result : op.getResults())
      if (isReal(result) && reachesSoftmax.contains(result) &&
          passesMaskOn(&op) && llvm::any_of(op.getOperands(), [&](Value each) {
            return masked.contains(each) || holdsHugeNumber(each);
          }))
        masked.insert(result);
  return masked;
}

void qopt::markMasks(func::FuncOp function) {
  SetVector<Value> masked = findMaskedTensors(function);
  for (size_t i = 0; i < masked.size(); ++i) {
    Value value = masked[i];
    if (hasSentinel(value))
      continue;
    setSentinel(value, true);
    // Any logit may be the only one that is left in its row.
    for (Operation *user : value.getUsers())
      if (user->hasAttr(kLowestPeakAttr))
        user->setAttr(kLowestPeakAttr,
                      Builder(user).getF64FloatAttr(getRange(value).min));
    // What the mask is made from has no range either, if it never varied.
    for (Value operand : value.getDefiningOp()->getOperands())
      if (isActivation(operand) && passesMaskOn(operand.getDefiningOp()) &&
          getRange(operand).width() == 0)
        masked.insert(operand);
  }
}
