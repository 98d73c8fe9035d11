//===- Names.h - Names of tensors, for people -------------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_NAMES_H
#define QOPT_SUPPORT_NAMES_H

#include "llvm/ADT/ArrayRef.h"

#include <string>
#include <vector>

namespace mlir::qopt {

/// Returns names that fit a column of a table, and differ if the given ones do.
/// A converter names a tensor by its path through the model's modules, and a
/// fused one by all of its parts, which can run to hundreds of characters.
std::vector<std::string> shortenNames(llvm::ArrayRef<std::string> names);

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_NAMES_H
