//===- Layouts.h - Choose the layout of groups of ops -----------*- C++ -*-===//

#ifndef QOPT_LIB_DIALECT_QOPT_TRANSFORMS_LAYOUTS_H
#define QOPT_LIB_DIALECT_QOPT_TRANSFORMS_LAYOUTS_H

#include "qopt/Dialect/QOpt/IR/QOpt.h"

namespace mlir::qopt {

/// A value as a permutation of another.
struct Transposed {
  /// Returns nothing unless `value` is a transpose that keeps its qparam.
  static std::optional<Transposed> match(Value value);

  /// Returns whether only axes of extent 1 move.
  bool keepsOrder() const;

  Value source;
  Extents permutation;
};

/// Returns `value` transposed. A transpose that made it is merged or undone.
Value createTranspose(OpBuilder &builder, Value value,
                      ArrayRef<int64_t> permutation);

/// Gives the ops of `block` that work in any layout the one in which the least
/// data has to be transposed.
void chooseLayouts(Block &block);
/// Does the same for each op alone, where its whole group gained nothing.
void sinkTransposes(Block &block);

} // namespace mlir::qopt

#endif // QOPT_LIB_DIALECT_QOPT_TRANSFORMS_LAYOUTS_H
