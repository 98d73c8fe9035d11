//===- DataTypes.cpp - ONNX's types of elements, and its tensors ----------===//

#include "DataTypes.h"

#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Support/Input.h"
#include "qopt/Support/Limits.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qopt;
using namespace mlir::qopt::onnx;
using llvm::createStringError;

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static_assert(llvm::endianness::native == llvm::endianness::little,
              "tensors are copied in the byte order of the file");

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

/// In the order of their numbers.
static constexpr DataType kTypes[] = {
    {"an unknown type"},
    {"float", DataType::Float, 32, APFloat::IEEEsingle},
    {"uint8", DataType::Unsigned, 8},
    {"int8", DataType::Signed, 8},
    {"uint16", DataType::Unsigned, 16},
    {"int16", DataType::Signed, 16},
    {"int32", DataType::Signed, 32},
    {"int64", DataType::Signed, 64},
    {"string"},
    {"bool", DataType::Bool, 8},
    {"float16", DataType::Float, 16, APFloat::IEEEhalf},
    {"double", DataType::Float, 64, APFloat::IEEEdouble},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DataType::Float, 16, APFloat::BFloat},
    {"float8e4m3fn", DataType::Float, 8, APFloat::Float8E4M3FN},
    {"float8e4m3fnuz", DataType::Float, 8, APFloat::Float8E4M3FNUZ},
    {"float8e5m2", DataType::Float, 8, APFloat::Float8E5M2},
    {"float8e5m2fnuz", DataType::Float, 8, APFloat::Float8E5M2FNUZ},
    {"uint4", DataType::Unsigned, 4},
    {"int4", DataType::Signed, 4},
    {"float4e2m1", DataType::Float, 4, APFloat::Float4E2M1FN},
    {"float8e8m0", DataType::Float, 8, APFloat::Float8E8M0FNU},
    {"uint2", DataType::Unsigned, 2},
    {"int2", DataType::Signed, 2},
};

const DataType &DataType::get(int64_t number) {
  return kTypes[number > 0 && number < std::ssize(kTypes) ? number : 0];
}

int DataType::find(Type type) {
  const DataType *found = llvm::find_if(kTypes, [&](const DataType &each) {
    return each.getComputed(type.getContext()) == type;
  });
  return found == std::end(kTypes) ? 0 : found - kTypes;
}

Type DataType::getHolder(MLIRContext *context) const {
  if (kind == Other)
    return nullptr;
  if (kind == Float)
    return Float32Type::get(context);
  if (kind == Unsigned)
    return bits > 8 ? IntegerType::get(context, 2 * bits)
                    : IntegerType::get(context, 8, IntegerType::Unsigned);
  return IntegerType::get(context, kind == Bool ? 1 : std::max(bits, 8u));
}

Type DataType::getComputed(MLIRContext *context) const {
  bool isFaithful = kind == Float      ? bits >= 16
                    : kind == Unsigned ? bits == 8
                                       : bits >= 8;
  return isFaithful ? getHolder(context) : nullptr;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

static bool liesIn(StringRef file, StringRef folder) {
  return file.consume_front(folder) &&
         (file.starts_with("/") || folder.ends_with("/"));
}

llvm::Expected<StringRef> TensorReader::open(StringRef location) {
  if (auto found = files.find(location); found != files.end())
    return found->second->getBuffer();
  if (modelPath.empty())
    return createStringError("its data is in another file, so the model must "
                             "be loaded by its path");
  llvm::Error outside = createStringError("its data file '" + location +
                                          "' is not in the model's folder");
  if (path::is_absolute(location) || location.contains('\0') ||
      llvm::is_contained(llvm::split(location, '/'), ".."))
    return outside;

  SmallString<128> folder(modelPath), file, realFile, realFolder, realModel;
  (void)fs::make_absolute(folder);
  path::remove_filename(folder);
  path::append(file, folder, location);
  bool isFile = !fs::real_path(file, realFile) && fs::is_regular_file(realFile);
  // A download cache links the model and its data into one other folder.
  if (isFile && (fs::real_path(folder, realFolder) ||
                 fs::real_path(modelPath, realModel) ||
                 !(liesIn(realFile, realFolder) ||
                   liesIn(realFile, path::parent_path(realModel)))))
    return outside;
  llvm::consumeError(std::move(outside));
  if (!isFile)
    return createStringError("its data file '" + file + "' is missing");

  std::unique_ptr<llvm::MemoryBuffer> &buffer = files[realFile];
  if (!buffer) {
    if (llvm::Error error = readFile(realFile).moveInto(buffer))
      return error;
    externalBytes += buffer->getBufferSize();
  }
  return buffer->getBuffer();
}

llvm::Expected<StringRef>
TensorReader::readExternal(const TensorProto &tensor) {
  llvm::StringMap<StringRef> entries;
  for (const StringStringEntryProto &entry : tensor.external_data())
    entries[entry.key()] = entry.value();
  llvm::Expected<StringRef> bytes = open(entries["location"]);
  if (!bytes)
    return bytes;
  uint64_t offset = 0, length = 0;
  bool hasLength = entries.contains("length");
  if ((entries.contains("offset") &&
       entries["offset"].getAsInteger(10, offset)) ||
      (hasLength && entries["length"].getAsInteger(10, length)) ||
      offset > bytes->size() || length > bytes->size() - offset)
    return createStringError("its data is not within the file '" +
                             entries["location"] + "'");
  return bytes->substr(offset, hasLength ? length : StringRef::npos);
}

template <typename T>
static StringRef getBytes(const google::protobuf::RepeatedField<T> &values) {
  return {reinterpret_cast<const char *>(values.data()),
          values.size() * sizeof(T)};
}

/// Returns a tensor's typed field as it would be in `raw_data`.
static StringRef readTypedField(const TensorProto &tensor, const DataType &type,
                                std::string &storage) {
  if (type.bits == 64)
    return type.isInteger() ? getBytes(tensor.int64_data())
                            : getBytes(tensor.double_data());
  if (type.kind == DataType::Float && type.bits == 32)
    return getBytes(tensor.float_data());
  for (int32_t word : tensor.int32_data())
    storage.append(reinterpret_cast<const char *>(&word),
                   llvm::divideCeil(type.bits, 8));
  return storage;
}

static float decodeFloat(const DataType &type, uint64_t word) {
  APFloat value(type.getSemantics(), APInt(type.bits, word));
  bool losesInfo;
  value.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven,
                &losesInfo);
  return value.convertToFloat();
}

static DenseElementsAttr decode(const DataType &type, RankedTensorType holder,
                                StringRef bytes) {
  if (type.kind == DataType::Bool)
    return DenseElementsAttr::get(
        holder, ArrayRef<bool>(SmallVector<bool>(bytes.begin(), bytes.end())));
  size_t width = holder.getElementTypeBitWidth() / 8;
  if (type.bits == 8 * width)
    return DenseElementsAttr::getFromRawBuffer(holder,
                                               {bytes.data(), bytes.size()});

  size_t count = holder.getNumElements();
  // Large tensors of narrow floats are quicker through a table.
  std::vector<float> table;
  if (type.kind == DataType::Float && type.bits <= 16 && count >> type.bits)
    for (uint64_t word : llvm::seq(1 << type.bits))
      table.push_back(decodeFloat(type, word));
  std::vector<char> result(count * width);
  for (size_t i : llvm::seq(count)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + i * type.bits / 8,
                llvm::divideCeil(type.bits, 8));
    word = word >> (i * type.bits % 8) & llvm::maxUIntN(type.bits);
    if (type.kind == DataType::Signed)
      word = llvm::SignExtend64(word, type.bits);
    else if (type.kind == DataType::Float)
      word = llvm::bit_cast<uint32_t>(table.empty() ? decodeFloat(type, word)
                                                    : table[word]);
    std::memcpy(&result[i * width], &word, width);
  }
  return DenseElementsAttr::getFromRawBuffer(holder, result);
}

llvm::Expected<DenseElementsAttr>
TensorReader::read(const TensorProto &tensor) {
  const DataType &type = DataType::get(tensor.data_type());
  Type element = type.getHolder(context);
  if (!element)
    return createStringError("tensors of " + type.name + " are not supported");
  Extents shape(tensor.dims().begin(), tensor.dims().end());
  if (llvm::any_of(shape, [](int64_t extent) { return extent < 0; }))
    return createStringError("its shape has a negative extent");
  auto holder = RankedTensorType::get(shape, element);
  if (!isTensorOf(holder, ElementKinds::Data))
    return createStringError("it is past the limit of rank " + Twine(kMaxRank) +
                             " or " + Twine(kMaxElements) + " elements");

  std::string storage;
  StringRef bytes = tensor.raw_data();
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    if (llvm::Error error = readExternal(tensor).moveInto(bytes))
      return error;
  } else if (bytes.empty()) {
    bytes = readTypedField(tensor, type, storage);
  }
  size_t needed = llvm::divideCeil(holder.getNumElements() * type.bits, 8);
  if (bytes.size() != needed)
    return createStringError("it has " + Twine(bytes.size()) +
                             " bytes of data, but its shape needs " +
                             Twine(needed));
  return decode(type, holder, bytes);
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

void onnx::writeTensor(DenseElementsAttr elements, TensorProto &tensor) {
  tensor.set_data_type(DataType::find(elements.getElementType()));
  for (int64_t extent : elements.getType().getShape())
    tensor.add_dims(extent);
  std::string &bytes = *tensor.mutable_raw_data();
  if (elements.getElementType().isInteger(1)) {
    llvm::append_range(bytes, elements.getValues<bool>());
    return;
  }
  ArrayRef<char> raw = elements.getRawData();
  for (int64_t i = elements.isSplat() ? elements.size() : 1; i > 0; --i)
    bytes.append(raw.data(), raw.size());
}
