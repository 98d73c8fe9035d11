//===- Array.cpp - Tensors in host memory ---------------------------------===//

#include "qopt/Support/Array.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/InterleavedRange.h"

#include <cstring>

using namespace mlir::qopt;
using llvm::ArrayRef;

namespace {
struct TypeTraits {
  llvm::StringLiteral name;
  size_t width;
};

/// The bits of an IEEE half.
struct Half {
  uint16_t bits;

  explicit operator double() const {
    return llvm::APFloat(llvm::APFloat::IEEEhalf(), llvm::APInt(16, bits))
        .convertToDouble();
  }
};
} // namespace

static TypeTraits getTraits(ElementType type) {
  static constexpr TypeTraits kTraits[] = {
      {"bool", 1},      {"int8", 1},        {"uint8", 1},   {"int16", 2},
      {"uint16", 2},    {"int32", 4},       {"uint32", 4},  {"int64", 8},
      {"uint64", 8},    {"float16", 2},     {"float32", 4}, {"float64", 8},
      {"complex64", 8}, {"complex128", 16},
  };
  return kTraits[static_cast<int>(type)];
}

size_t mlir::qopt::getByteWidth(ElementType type) {
  return getTraits(type).width;
}

llvm::StringRef mlir::qopt::getTypeName(ElementType type) {
  return getTraits(type).name;
}

bool mlir::qopt::isFloat(ElementType type) {
  return type >= ElementType::Float16 && type <= ElementType::Float64;
}

bool mlir::qopt::isComplex(ElementType type) {
  return type >= ElementType::Complex64;
}

int64_t mlir::qopt::countElements(ArrayRef<int64_t> shape) {
  return llvm::product_of(shape);
}

std::string mlir::qopt::formatShape(ArrayRef<int64_t> shape) {
  return llvm::interleaved_array(shape).str();
}

Array::Array(ElementType type, ArrayRef<int64_t> shape)
    : type(type), shape(shape) {
  constexpr std::align_val_t kAlignment{64};
  bytes = static_cast<char *>(::operator new(getNumBytes(), kAlignment));
  owner.reset(bytes, [](char *data) { ::operator delete(data, kAlignment); });
  std::memset(bytes, 0, getNumBytes());
}

Array Array::borrow(ElementType type, ArrayRef<int64_t> shape, const void *data,
                    std::shared_ptr<void> owner) {
  Array array;
  array.type = type;
  array.shape.assign(shape);
  array.bytes = static_cast<char *>(const_cast<void *>(data));
  array.owner = std::move(owner);
  return array;
}

bool mlir::qopt::areAlike(const TensorSpec &a, const TensorSpec &b) {
  return countElements(a.shape) == countElements(b.shape) &&
         (a.type == b.type ? a.isQuantized() == b.isQuantized()
                           : a.isReal() && b.isReal());
}

Array Array::clone() const {
  Array copy(type, shape);
  std::copy_n(bytes, getNumBytes(), copy.bytes);
  return copy;
}

Array Array::view(int64_t first, ArrayRef<int64_t> viewShape) const {
  assert(first + countElements(viewShape) <= getNumElements());
  return borrow(type, viewShape, bytes + first * getByteWidth(type), owner);
}

Array Array::operator[](int64_t index) const {
  ArrayRef<int64_t> entry = getShape().drop_front();
  return view(index * countElements(entry), entry);
}

/// Calls `visitor` with a value of the C++ type of `type`, or of its parts.
template <typename Visitor>
static bool visitType(ElementType type, Visitor visitor) {
  switch (type) {
  case ElementType::Int8:
    return visitor(int8_t());
  case ElementType::Bool:
  case ElementType::UInt8:
    return visitor(uint8_t());
  case ElementType::Int16:
    return visitor(int16_t());
  case ElementType::UInt16:
    return visitor(uint16_t());
  case ElementType::Int32:
    return visitor(int32_t());
  case ElementType::UInt32:
    return visitor(uint32_t());
  case ElementType::Int64:
    return visitor(int64_t());
  case ElementType::UInt64:
    return visitor(uint64_t());
  case ElementType::Float16:
    return visitor(Half());
  case ElementType::Float32:
  case ElementType::Complex64:
    return visitor(float());
  case ElementType::Float64:
  case ElementType::Complex128:
    return visitor(double());
  }
  llvm_unreachable("unknown element type");
}

/// Returns false if `To` cannot hold the value.
template <typename From, typename To>
static bool convertElement(From from, To &to) {
  if constexpr (std::is_same_v<To, Half>) {
    return false;
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    to = static_cast<To>(from);
    return std::in_range<To>(from);
  } else {
    auto real = static_cast<double>(from);
    if constexpr (std::is_integral_v<To>) {
      using Limits = std::numeric_limits<To>;
      if (!(real >= static_cast<double>(Limits::min()) &&
            real < std::ldexp(1.0, Limits::digits) && real == std::trunc(real)))
        return false;
    }
    to = static_cast<To>(real);
    return true;
  }
}

llvm::Expected<Array> Array::convertTo(ElementType target) const {
  if (target == type)
    return *this;
  Array result(target, shape);
  int64_t count = getNumElements() * (isComplex(type) ? 2 : 1);
  auto convertFrom = [&]<typename From>(From) {
    return visitType(target, [&]<typename To>(To) {
      auto *from = reinterpret_cast<const From *>(bytes);
      auto *to = reinterpret_cast<To *>(result.bytes);
      bool fits = true;
      for (int64_t i = 0; i < count; ++i)
        fits &= convertElement(from[i], to[i]);
      return fits;
    });
  };
  if (isComplex(type) == isComplex(target) && visitType(type, convertFrom) &&
      (target != ElementType::Bool ||
       llvm::all_of(result.getValues<uint8_t>(),
                    [](uint8_t value) { return value <= 1; })))
    return result;
  return llvm::createStringError(
      getTypeName(type) + " values do not fit the type " + getTypeName(target));
}

SampleSource::~SampleSource() = default;
