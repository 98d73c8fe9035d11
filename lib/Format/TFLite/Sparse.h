//===- Sparse.h - Expansion of sparse tensors -------------------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_SPARSE_H
#define QOPT_LIB_FORMAT_TFLITE_SPARSE_H

#include "Schema.h"

namespace mlir::qopt::tflite {

/// Copies each element of `stored` to its place in `dense`, which holds a
/// tensor of `shape`. Fails if `sparsity` does not describe those two.
LogicalResult expandSparse(const schema::SparsityParameters &sparsity,
                           ArrayRef<int64_t> shape, size_t elementBytes,
                           StringRef stored, MutableArrayRef<char> dense);

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_SPARSE_H
