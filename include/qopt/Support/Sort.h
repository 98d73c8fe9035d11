//===- Sort.h - Sorting with the same result everywhere ---------*- C++ -*-===//

#ifndef QOPT_SUPPORT_SORT_H
#define QOPT_SUPPORT_SORT_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::qopt {

/// Sorts `range` by `getKey`, which is called once for each element. Elements
/// with equal keys keep their order.
template <typename Range, typename GetKey>
void sortByKey(Range &&range, GetKey getKey) {
  auto elements = llvm::to_vector(range);
  llvm::SmallVector<std::pair<decltype(getKey(elements[0])), size_t>> keys;
  for (const auto &element : elements)
    keys.emplace_back(getKey(element), keys.size());
  llvm::sort(keys);
  for (auto [element, key] : llvm::zip_equal(range, keys))
    element = std::move(elements[key.second]);
}

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_SORT_H
