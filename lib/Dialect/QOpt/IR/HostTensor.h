//===- HostTensor.h - A constant while it is being folded -------*- C++ -*-===//

#ifndef QOPT_LIB_DIALECT_QOPT_IR_HOSTTENSOR_H
#define QOPT_LIB_DIALECT_QOPT_IR_HOSTTENSOR_H

#include "ShapeRules.h"

namespace mlir::qopt {

/// A float, or a sign-extended integer.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

/// The elements of a constant in row-major order, each in whole bytes.
class HostTensor {
public:
  /// Makes a tensor of zero bytes.
  HostTensor(ArrayRef<int64_t> shape, Type elementType);
  explicit HostTensor(DenseElementsAttr elements);
  DenseElementsAttr toAttribute() const;

  int64_t size() const { return bytes.size() / elementBytes; }
  ArrayRef<int64_t> getShape() const { return shape; }
  /// Returns the distance in elements between neighbours along each axis.
  Extents getStrides() const;

  Scalar get(int64_t index) const;
  void set(int64_t index, Scalar value);
  /// Copies `count` elements of `source`, from `from` on, to `index`.
  void copy(int64_t index, const HostTensor &source, int64_t from,
            int64_t count);

  /// Returns the tensor of `extents` whose element at position `p` is this
  /// one's element number `offset + dot(p, strides)`.
  HostTensor view(ArrayRef<int64_t> extents, ArrayRef<int64_t> strides,
                  int64_t offset = 0) const;
  HostTensor broadcast(ArrayRef<int64_t> extents) const;

private:
  Extents shape;
  Type elementType;
  /// Zero for a type that is not an integer.
  unsigned integerWidth;
  int64_t elementBytes;
  std::vector<char> bytes;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_DIALECT_QOPT_IR_HOSTTENSOR_H
