//===- Sparse.cpp - Expansion of sparse tensors ---------------------------===//

#include "Sparse.h"

#include "qopt/Support/Limits.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::tflite;

namespace {
/// One axis of the tensor or of its blocks, in the order of storage.
struct Level {
  int64_t extent;
  /// The distance in the dense tensor between neighbours along it.
  int64_t stride;
  bool isDense;
  /// Node `n` above has the children `indices[segments[n] : segments[n + 1]]`.
  std::vector<int64_t> segments, indices;
};
} // namespace

template <typename Table>
static std::vector<int64_t> widen(const void *table) {
  auto values = elements(static_cast<const Table *>(table)->values());
  return {values.begin(), values.end()};
}

static std::vector<int64_t> readIndices(schema::SparseIndexVector type,
                                        const void *table) {
  switch (table ? type : schema::SparseIndexVector::NONE) {
  case schema::SparseIndexVector::Int32Vector:
    return widen<schema::Int32Vector>(table);
  case schema::SparseIndexVector::Uint16Vector:
    return widen<schema::Uint16Vector>(table);
  case schema::SparseIndexVector::Uint8Vector:
    return widen<schema::Uint8Vector>(table);
  default:
    return {};
  }
}

static FailureOr<SmallVector<Level>>
readLevels(const schema::SparsityParameters &sparsity,
           ArrayRef<int64_t> shape) {
  int64_t rank = shape.size(), blocks = count(sparsity.block_map());
  auto order =
      llvm::to_vector_of<int64_t>(elements(sparsity.traversal_order()));
  if (blocks > kMaxRank || std::ssize(order) != rank + blocks ||
      count(sparsity.dim_metadata()) != rank + blocks ||
      !isPermutationVector(order))
    return failure();

  // Each block axis splits an axis of the tensor in two.
  SmallVector<int64_t> extents(shape), strides = computeSuffixProduct(shape);
  SmallVector<int64_t> levelOf = invertPermutationVector(order);
  for (int32_t axis : elements(sparsity.block_map())) {
    int64_t size =
        sparsity.dim_metadata()->Get(levelOf[extents.size()])->dense_size();
    if (axis < 0 || axis >= rank || size <= 0 || extents[axis] % size != 0)
      return failure();
    extents.push_back(size);
    strides.push_back(int64_t(strides[axis]));
    extents[axis] /= size;
    strides[axis] *= size;
  }

  SmallVector<Level> levels;
  for (auto [axis, level] : llvm::zip(order, elements(sparsity.dim_metadata())))
    levels.push_back(
        {extents[axis], strides[axis],
         level->format() == schema::DimensionType::DENSE,
         readIndices(level->array_segments_type(), level->array_segments()),
         readIndices(level->array_indices_type(), level->array_indices())});
  return levels;
}

/// Calls `place` with the number and the dense position of each stored element
/// below `node`, until that fails.
static bool visit(ArrayRef<Level> levels, int64_t node, int64_t position,
                  function_ref<bool(int64_t, int64_t)> place) {
  if (levels.empty())
    return place(node, position);
  const Level &level = levels.front();
  int64_t begin = node * level.extent, end = begin + level.extent;
  if (!level.isDense) {
    if (node + 1 >= std::ssize(level.segments))
      return false;
    begin = level.segments[node];
    end = level.segments[node + 1];
    if (begin < 0 || end < begin || end > std::ssize(level.indices) ||
        end - begin > level.extent)
      return false;
  }
  for (int64_t child = begin; child < end; ++child) {
    int64_t index = level.isDense ? child - begin : level.indices[child];
    if (index < 0 || index >= level.extent ||
        !visit(levels.drop_front(), child, position + index * level.stride,
               place))
      return false;
  }
  return true;
}

LogicalResult tflite::expandSparse(const schema::SparsityParameters &sparsity,
                                   ArrayRef<int64_t> shape, size_t elementBytes,
                                   StringRef stored,
                                   MutableArrayRef<char> dense) {
  FailureOr<SmallVector<Level>> levels = readLevels(sparsity, shape);
  if (failed(levels))
    return failure();
  return success(visit(*levels, 0, 0, [&](int64_t number, int64_t position) {
    if (number >= int64_t(stored.size() / elementBytes))
      return false;
    llvm::copy(stored.substr(number * elementBytes, elementBytes),
               &dense[position * elementBytes]);
    return true;
  }));
}
