//===- Array.h - Tensors in host memory -------------------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_ARRAY_H
#define QOPT_SUPPORT_ARRAY_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <optional>
#include <string>

namespace mlir::qopt {

enum class ElementType {
  Bool,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

size_t getByteWidth(ElementType type);
/// Returns NumPy's name for the type, such as "float32".
llvm::StringRef getTypeName(ElementType type);
bool isFloat(ElementType type);
bool isComplex(ElementType type);

/// Returns the product of the extents, which must be known not to overflow.
int64_t countElements(llvm::ArrayRef<int64_t> shape);
/// Formats a shape as "[1, 28, 28]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

/// A dense row-major tensor. Copies share their elements.
class Array {
public:
  Array() = default;

  /// Allocates zeros, aligned to 64 bytes.
  Array(ElementType type, llvm::ArrayRef<int64_t> shape);

  /// Refers to memory that outlives the array, or that `owner` keeps alive.
  static Array borrow(ElementType type, llvm::ArrayRef<int64_t> shape,
                      const void *data, std::shared_ptr<void> owner = nullptr);

  ElementType getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getNumElements() const { return countElements(shape); }
  size_t getNumBytes() const { return getNumElements() * getByteWidth(type); }

  char *data() const { return bytes; }
  template <typename T>
  llvm::MutableArrayRef<T> getValues() const {
    assert(sizeof(T) == getByteWidth(type) && "wrong element type");
    return {reinterpret_cast<T *>(bytes),
            static_cast<size_t>(getNumElements())};
  }

  /// Returns a copy with elements of its own.
  Array clone() const;

  /// Returns a view of the elements from number `first` on, with `viewShape`.
  Array view(int64_t first, llvm::ArrayRef<int64_t> viewShape) const;
  /// Returns a view of the entry `index` of the first axis.
  Array operator[](int64_t index) const;

  /// Converts the elements. Fails if `target` is an integer type that cannot
  /// hold one of them, or if only one of the two types is complex.
  llvm::Expected<Array> convertTo(ElementType target) const;

private:
  ElementType type = ElementType::Float32;
  llvm::SmallVector<int64_t, 5> shape{0};
  char *bytes = nullptr;
  std::shared_ptr<void> owner;
};

/// An input or output of a model, as its caller sees it.
struct TensorSpec {
  std::string name;
  /// Other names by which data may call it, such as a signature's.
  llvm::SmallVector<std::string, 1> aliases;
  ElementType type = ElementType::Float32;
  llvm::SmallVector<int64_t, 5> shape;
  /// Zero unless the tensor is quantized.
  float scale = 0;
  int64_t zeroPoint = 0;

  bool isQuantized() const { return scale != 0; }
  bool isReal() const { return type == ElementType::Float32 || isQuantized(); }
};

/// Returns whether two tensors can hold the same values, give or take rounding.
bool areAlike(const TensorSpec &a, const TensorSpec &b);

/// One array for each input of a model, of that input's type and shape.
using Sample = llvm::SmallVector<Array, 2>;

/// Samples that are read on demand, so that they need not fit in memory.
class SampleSource {
public:
  virtual ~SampleSource();

  virtual size_t size() const = 0;
  /// May be called in any order, and from several threads at once.
  virtual llvm::Expected<Sample> read(size_t index) const = 0;
  /// Returns whether an input's values are stored as pixels, from 0 to 255.
  virtual bool holdsPixels(size_t input) const { return false; }
};

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_ARRAY_H
