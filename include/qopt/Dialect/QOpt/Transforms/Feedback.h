//===- Feedback.h - State that the caller passes back -----------*- C++ -*-===//

#ifndef QOPT_DIALECT_QOPT_TRANSFORMS_FEEDBACK_H
#define QOPT_DIALECT_QOPT_TRANSFORMS_FEEDBACK_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qopt {

/// An output that the caller passes back as an input, by their positions.
struct FeedbackPair {
  unsigned output, input;
};

/// Returns the marked pairs of `function`, in the order of the inputs.
SmallVector<FeedbackPair> getFeedback(func::FuncOp function);
void setFeedback(func::FuncOp function, FeedbackPair pair);
void eraseFeedback(func::FuncOp function);

/// Marks the pairs that entries of the form OUTPUT=INPUT name.
LogicalResult markFeedback(func::FuncOp function, ArrayRef<std::string> pairs);

/// Does what `--qopt-close-feedback` does to a function with static shapes.
void closeFeedback(func::FuncOp function, bool keepsOutputs);

} // namespace mlir::qopt

#endif // QOPT_DIALECT_QOPT_TRANSFORMS_FEEDBACK_H
