//===- View.h - Strided views of buffers ------------------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_PLAN_VIEW_H
#define QOPT_LIB_CODEGEN_PLAN_VIEW_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace mlir::qopt {

/// Where the elements of a tensor lie in a buffer. Counts are in elements.
struct View {
  /// Returns the view of all of `buffer`, a memref with the identity layout.
  static View whole(Value buffer);

  bool isContiguous() const;

  /// Returns the part with these `sizes` that starts at `starts`.
  View slice(ArrayRef<int64_t> starts, ArrayRef<int64_t> sizes) const;

  /// Returns the same elements in another shape, if strides can express it.
  std::optional<View> reshape(ArrayRef<int64_t> newShape) const;

  /// Returns a memref for this view.
  Value materialize(OpBuilder &b, Location loc) const;

  bool operator==(const View &) const = default;

  Value buffer;
  int64_t offset = 0;
  /// Is added to `offset`, if not null.
  Value dynamicOffset;
  SmallVector<int64_t, 4> shape;
  SmallVector<int64_t, 4> strides;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_PLAN_VIEW_H
