//===- Arrays.cpp - NumPy's arrays as the Driver's ------------------------===//

#include "Bindings.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::python;

/// Returns the type that a format of Python's `struct` module names.
static std::optional<ElementType> parseFormat(StringRef format, size_t width) {
  using enum ElementType;
  static constexpr std::pair<StringLiteral, std::array<ElementType, 4>>
      kKinds[] = {{"efd", {Float32, Float64, Float16, Float16}},
                  {"bhilq", {Int8, Int16, Int32, Int64}},
                  {"BHILQ", {UInt8, UInt16, UInt32, UInt64}},
                  {"?", {Bool, Bool, Bool, Bool}},
                  {"Z", {Complex64, Complex128, Complex128, Complex128}}};
  format = format.ltrim("@=<");
  for (const auto &[letters, types] : kKinds)
    if (!format.empty() && letters.contains(format.front()))
      for (ElementType type : types)
        if (getByteWidth(type) == width)
          return type;
  return std::nullopt;
}

Buffer::Buffer(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view,
                         PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
    PyErr_Clear();
    return;
  }
  size_t alignment = std::clamp<size_t>(view.itemsize, 1, 8);
  if (reinterpret_cast<uintptr_t>(view.buf) % alignment == 0)
    type = parseFormat(view.format, view.itemsize);
}

Array Buffer::borrow() const {
  if (!type)
    throw nb::type_error("expected an array of numbers");
  return Array::borrow(*type, getShape(), getData());
}

nb::tuple python::describeTensors(ArrayRef<TensorSpec> specs) {
  nb::object tensor = nb::module_::import_("qopt._types").attr("Tensor");
  nb::object dtype = nb::module_::import_("numpy").attr("dtype");
  nb::list tensors;
  for (const TensorSpec &spec : specs) {
    nb::list shape, aliases;
    for (int64_t extent : spec.shape)
      shape.append(std::max<int64_t>(extent, -1));
    for (const std::string &alias : spec.aliases)
      aliases.append(toText(alias));
    tensors.append(tensor(toText(spec.name), nb::tuple(shape),
                          dtype(toText(getTypeName(spec.type))), spec.scale,
                          spec.zeroPoint, nb::tuple(aliases)));
  }
  return nb::tuple(tensors);
}
