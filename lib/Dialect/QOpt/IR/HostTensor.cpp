//===- HostTensor.cpp - A constant while it is being folded ---------------===//

#include "HostTensor.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <bit>

using namespace mlir;
using namespace mlir::qopt;

static_assert(std::endian::native == std::endian::little);

HostTensor::HostTensor(ArrayRef<int64_t> shape, Type elementType)
    : shape(shape), elementType(elementType),
      integerWidth(elementType.isInteger() ? elementType.getIntOrFloatBitWidth()
                                           : 0),
      elementBytes(
          isa<ComplexType>(elementType)
              ? 8
              : llvm::divideCeil(elementType.getIntOrFloatBitWidth(), 8)),
      bytes(multiplyExtents(shape) * elementBytes) {}

HostTensor::HostTensor(DenseElementsAttr elements)
    : HostTensor(elements.getType().getShape(), elements.getElementType()) {
  ArrayRef<char> raw = elements.getRawData();
  if (integerWidth == 1)
    llvm::copy(elements.getValues<bool>(), bytes.begin());
  else
    for (size_t at = 0; at < bytes.size(); at += raw.size())
      llvm::copy(raw, &bytes[at]);
}

DenseElementsAttr HostTensor::toAttribute() const {
  auto type = RankedTensorType::get(shape, elementType);
  if (integerWidth == 1)
    return DenseElementsAttr::get(
        type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

Extents HostTensor::getStrides() const {
  return Extents(computeSuffixProduct(shape));
}

Scalar HostTensor::get(int64_t index) const {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * elementBytes], elementBytes);
  if (integerWidth)
    return {.integer = llvm::SignExtend64(bits, integerWidth)};
  return {.real = std::bit_cast<float>(static_cast<uint32_t>(bits))};
}

void HostTensor::set(int64_t index, Scalar value) {
  uint64_t bits = integerWidth
                      ? value.integer & llvm::maxUIntN(integerWidth)
                      : std::bit_cast<uint32_t>(static_cast<float>(value.real));
  std::memcpy(&bytes[index * elementBytes], &bits, elementBytes);
}

void HostTensor::copy(int64_t index, const HostTensor &source, int64_t from,
                      int64_t count) {
  std::copy_n(source.bytes.begin() + from * elementBytes, count * elementBytes,
              bytes.begin() + index * elementBytes);
}

HostTensor HostTensor::view(ArrayRef<int64_t> extents,
                            ArrayRef<int64_t> strides, int64_t offset) const {
  HostTensor result(extents, elementType);
  Extents position(extents.size());
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    result.copy(i, *this, offset, 1);
    for (size_t axis = extents.size(); axis--;) {
      offset += strides[axis];
      if (++position[axis] < extents[axis])
        break;
      offset -= strides[axis] * extents[axis];
      position[axis] = 0;
    }
  }
  return result;
}

HostTensor HostTensor::broadcast(ArrayRef<int64_t> extents) const {
  if (extents == getShape())
    return *this;
  Extents strides(extents.size() - shape.size(), 0);
  for (auto [extent, stride] : llvm::zip_equal(shape, getStrides()))
    strides.push_back(extent == 1 ? 0 : stride);
  return view(extents, strides);
}
