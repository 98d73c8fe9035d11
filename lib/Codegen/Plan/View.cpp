//===- View.cpp - Strided views of buffers --------------------------------===//

#include "View.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qopt;

View View::whole(Value buffer) {
  ArrayRef<int64_t> shape = cast<MemRefType>(buffer.getType()).getShape();
  return {buffer, 0, Value(), llvm::to_vector(shape), computeStrides(shape)};
}

bool View::isContiguous() const {
  int64_t dense = 1;
  for (auto [extent, stride] : llvm::reverse(llvm::zip_equal(shape, strides))) {
    if (extent > 1 && stride != dense)
      return llvm::is_contained(shape, 0);
    dense *= extent;
  }
  return true;
}

View View::slice(ArrayRef<int64_t> starts, ArrayRef<int64_t> sizes) const {
  View part = *this;
  for (auto [start, stride] : llvm::zip_equal(starts, strides))
    part.offset += start * stride;
  part.shape.assign(sizes);
  return part;
}

std::optional<View> View::reshape(ArrayRef<int64_t> newShape) const {
  View result = *this;
  result.shape.assign(newShape);
  result.strides = computeStrides(newShape);
  if (isContiguous())
    return result;

  // From the innermost dimension outwards, `run` evenly spaced elements are
  // still to be given out. A new dimension must lie within one such run.
  int64_t run = 1, stride = 1;
  size_t dim = shape.size();
  for (size_t index : llvm::reverse(llvm::seq(newShape.size()))) {
    while (run % newShape[index] != 0) {
      if (shape[--dim] == 1)
        continue;
      if (run == 1)
        stride = strides[dim];
      else if (strides[dim] != stride * run)
        return std::nullopt;
      run *= shape[dim];
    }
    result.strides[index] = stride;
    stride *= newShape[index];
    run /= newShape[index];
  }
  return result;
}

Value View::materialize(OpBuilder &b, Location loc) const {
  if (*this == whole(buffer))
    return buffer;
  OpFoldResult start = b.getIndexAttr(offset);
  if (dynamicOffset)
    start = b.createOrFold<arith::AddIOp>(
        loc, dynamicOffset, arith::ConstantIndexOp::create(b, loc, offset));
  SmallVector<int64_t> steps = isContiguous()
                                   ? computeStrides(shape)
                                   : SmallVector<int64_t>(ArrayRef(strides));
  auto layout = StridedLayoutAttr::get(
      b.getContext(), dynamicOffset ? ShapedType::kDynamic : offset, steps);
  auto type = MemRefType::get(shape, getElementTypeOrSelf(buffer), layout);
  if (isContiguous() && !dynamicOffset && offset == 0)
    type = MemRefType::get(shape, type.getElementType());
  return memref::ReinterpretCastOp::create(
      b, loc, type, buffer, start,
      getAsIndexOpFoldResult(b.getContext(), shape),
      getAsIndexOpFoldResult(b.getContext(), steps));
}
