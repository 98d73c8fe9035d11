//===- NumPy.cpp - Reading and writing .npy and .npz files ----------------===//

#include "qopt/Format/NumPy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>
#include <zip.h>

using namespace llvm;
using namespace mlir::qopt;

static constexpr StringLiteral kMagic = "\x93NUMPY";
/// The codes of `ElementType`'s members, without a byte order.
static constexpr StringLiteral kTypeCodes[] = {"b1", "i1", "u1", "i2", "u2",
                                               "i4", "u4", "i8", "u8", "f2",
                                               "f4", "f8", "c8", "c16"};

namespace {

/// The bytes of one .npy file, wherever it lies.
class Bytes {
public:
  virtual ~Bytes() = default;

  Error read(uint64_t offset, MutableArrayRef<char> buffer) const {
    while (!buffer.empty()) {
      Expected<size_t> count = readSome(offset, buffer);
      if (!count)
        return count.takeError();
      if (*count == 0)
        return createStringError("the data ends early");
      offset += *count;
      buffer = buffer.drop_front(*count);
    }
    return Error::success();
  }

  uint64_t size = 0;

private:
  virtual Expected<size_t> readSome(uint64_t offset,
                                    MutableArrayRef<char> buffer) const = 0;
};

class FileBytes final : public Bytes {
public:
  explicit FileBytes(sys::fs::file_t file) : file(file) {}
  ~FileBytes() override { sys::fs::closeFile(file); }

private:
  Expected<size_t> readSome(uint64_t offset,
                            MutableArrayRef<char> buffer) const override {
    return sys::fs::readNativeFileSlice(file, buffer, offset);
  }

  sys::fs::file_t file;
};

struct Archive {
  ~Archive() { zip_discard(zip); }

  zip_t *zip = nullptr;
  std::mutex mutex;
};

/// A member of an archive. A compressed one can only be read in order.
class MemberBytes final : public Bytes {
public:
  MemberBytes(std::shared_ptr<Archive> archive, zip_file_t *member)
      : archive(std::move(archive)), member(member) {}
  ~MemberBytes() override { zip_fclose(member); }

private:
  Expected<size_t> readSome(uint64_t offset,
                            MutableArrayRef<char> buffer) const override {
    std::scoped_lock lock(archive->mutex);
    zip_int64_t count = -1;
    if (offset == position ||
        zip_fseek(member, static_cast<zip_int64_t>(offset), SEEK_SET) == 0)
      count = zip_fread(member, buffer.data(), buffer.size());
    if (count < 0)
      return createStringError(Twine(zip_file_strerror(member)));
    position = offset + count;
    return count;
  }

  std::shared_ptr<Archive> archive;
  zip_file_t *member;
  mutable uint64_t position = 0;
};

class StoredArray final : public LazyArray {
public:
  Expected<Array> read(int64_t first,
                       ArrayRef<int64_t> viewShape) const override {
    Array array(type, viewShape);
    size_t width = getByteWidth(type), size = array.getNumBytes();
    if (Error error = bytes->read(start + first * width, {array.data(), size}))
      return error;
    if (isSwapped) {
      size_t word = isComplex(type) ? width / 2 : width;
      for (size_t i = 0; i < size; i += word)
        std::reverse(array.data() + i, array.data() + i + word);
    }
    return array;
  }

  std::unique_ptr<Bytes> bytes;
  uint64_t start = 0;
  bool isSwapped = false;
};

class MemoryArray final : public LazyArray {
public:
  Expected<Array> read(int64_t first,
                       ArrayRef<int64_t> viewShape) const override {
    return array.view(first, viewShape);
  }

  Array array;
};

} // namespace

LazyArray::~LazyArray() = default;

std::unique_ptr<LazyArray> LazyArray::wrap(std::string name, Array array) {
  auto result = std::make_unique<MemoryArray>();
  result->name = std::move(name);
  result->type = array.getType();
  result->shape.assign(array.getShape());
  result->array = std::move(array);
  return result;
}

/// Returns the text after `key` in the header's dictionary.
static StringRef findEntry(StringRef header, StringRef key) {
  return header.split(key).second.ltrim("'\": ");
}

static Error parseHeader(StringRef header, StoredArray &array) {
  StringRef descriptor = findEntry(header, "descr").take_until([](char c) {
    return c == '\'' || c == '"';
  });
  const StringLiteral *code = find(kTypeCodes, descriptor.ltrim("<>|="));
  if (code == std::end(kTypeCodes))
    return createStringError("the element type '" + descriptor +
                             "' is not a plain number");
  array.type = static_cast<ElementType>(code - kTypeCodes);
  array.isSwapped = descriptor.starts_with(
      endianness::native == endianness::little ? ">" : "<");

  StringRef extents = findEntry(header, "shape");
  if (!extents.consume_front("(") || !extents.contains(')'))
    return createStringError("the header has no shape");
  std::optional<int64_t> bound = getByteWidth(array.type);
  for (StringRef text : split(extents.split(')').first, ',')) {
    if (text.trim().empty())
      continue;
    int64_t extent;
    if (text.trim().rtrim('L').getAsInteger(10, extent) || extent < 0 ||
        !(bound = checkedMul<int64_t>(*bound, std::max<int64_t>(extent, 1))))
      return createStringError("the shape is not valid");
    array.shape.push_back(extent);
  }
  if (countElements(array.shape) * getByteWidth(array.type) >
      array.bytes->size - array.start)
    return createStringError("the data ends early");
  return Error::success();
}

static Array toRowMajor(const Array &source) {
  ArrayRef<int64_t> shape = source.getShape();
  Array result(source.getType(), shape);
  size_t width = getByteWidth(source.getType());
  SmallVector<int64_t> index(shape.size()), strides;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(countElements(shape.take_front(axis)));
  for (int64_t to = 0, from = 0, end = result.getNumElements(); to < end;
       ++to) {
    std::copy_n(source.data() + from * width, width,
                result.data() + to * width);
    for (size_t axis = shape.size(); axis--;) {
      from += strides[axis];
      if (++index[axis] < shape[axis])
        break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

static Expected<std::unique_ptr<LazyArray>>
openArray(StringRef name, std::unique_ptr<Bytes> bytes) {
  // The magic string, a version, and the header's length in 2 or 4 bytes.
  char prefix[12];
  if (Error error = bytes->read(0, prefix))
    return error;
  if (!StringRef(prefix, sizeof(prefix)).starts_with(kMagic))
    return createStringError("not a NumPy array");
  bool isShort = prefix[6] == 1;
  uint64_t headerStart = isShort ? 10 : 12;
  uint64_t length = isShort ? support::endian::read16le(prefix + 8)
                            : support::endian::read32le(prefix + 8);
  if (length > 1 << 16 || headerStart + length > bytes->size)
    return createStringError("the header's length is not valid");
  std::string header(length, ' ');
  if (Error error = bytes->read(headerStart, {header.data(), header.size()}))
    return error;

  auto array = std::make_unique<StoredArray>();
  array->name = name;
  array->bytes = std::move(bytes);
  array->start = headerStart + length;
  if (Error error = parseHeader(header, *array))
    return error;
  if (!findEntry(header, "fortran_order").starts_with("True"))
    return array;
  // Each sample is spread over the whole file, so this order cannot stream.
  Expected<Array> all = array->readAll();
  if (!all)
    return all.takeError();
  return LazyArray::wrap(name.str(), toRowMajor(*all));
}

/// Copies `source` to a nameless file, where it can be read in any order.
static Expected<std::unique_ptr<Bytes>> spill(const Bytes &source) {
  int descriptor;
  SmallString<64> path;
  if (std::error_code code =
          sys::fs::createTemporaryFile("qopt", "npy", descriptor, path))
    return errorCodeToError(code);
  auto bytes =
      std::make_unique<FileBytes>(sys::fs::convertFDToNativeFile(descriptor));
  bytes->size = source.size;
  if (std::error_code code = sys::fs::remove(path))
    return errorCodeToError(code);

  raw_fd_ostream os(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  std::vector<char> buffer(1 << 20);
  for (uint64_t offset = 0; offset < source.size; offset += buffer.size()) {
    buffer.resize(std::min<uint64_t>(buffer.size(), source.size - offset));
    if (Error error = source.read(offset, buffer))
      return error;
    os.write(buffer.data(), buffer.size());
    if (std::error_code code = os.error()) {
      os.clear_error();
      return createFileError(path, code);
    }
  }
  return bytes;
}

static Expected<std::unique_ptr<LazyArray>>
openMember(const std::shared_ptr<Archive> &archive, const zip_stat_t &stat) {
  zip_file_t *member = zip_fopen_index(archive->zip, stat.index, 0);
  if (!member)
    return createStringError(Twine(zip_strerror(archive->zip)));
  std::unique_ptr<Bytes> bytes = std::make_unique<MemberBytes>(archive, member);
  bytes->size = stat.size;
  if (stat.comp_method == ZIP_CM_STORE)
    bytes->size = std::min(stat.size, stat.comp_size);
  else if (Error error = spill(*bytes).moveInto(bytes))
    return error;
  return openArray(StringRef(stat.name).drop_back(4), std::move(bytes));
}

static Expected<std::shared_ptr<Archive>> openArchive(StringRef path,
                                                      int flags) {
  auto archive = std::make_shared<Archive>();
  int code = 0;
  archive->zip = zip_open(path.str().c_str(), flags, &code);
  if (archive->zip)
    return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string message = zip_error_strerror(&error);
  zip_error_fini(&error);
  return createStringError(message);
}

static Error openArrays(StringRef path, LazyArrays &arrays) {
  Expected<sys::fs::file_t> file = sys::fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  auto bytes = std::make_unique<FileBytes>(*file);
  if (std::error_code code = sys::fs::file_size(path, bytes->size))
    return errorCodeToError(code);
  char magic[2];
  if (Error error = bytes->read(0, magic))
    return error;
  if (StringRef(magic, 2) != "PK")
    return openArray("", std::move(bytes)).moveInto(arrays.emplace_back());

  std::shared_ptr<Archive> archive;
  if (Error error = openArchive(path, ZIP_RDONLY).moveInto(archive))
    return error;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive->zip, 0); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(archive->zip, i, 0, &stat) != 0)
      return createStringError(Twine(zip_strerror(archive->zip)));
    if (!StringRef(stat.name).ends_with(".npy"))
      continue;
    if (Error error = openMember(archive, stat).moveInto(arrays.emplace_back()))
      return createFileError(stat.name, std::move(error));
  }
  return Error::success();
}

Expected<LazyArrays> mlir::qopt::openNumPy(StringRef path) {
  LazyArrays arrays;
  if (Error error = openArrays(path, arrays))
    return createFileError(path, std::move(error));
  return arrays;
}

static std::string formatHeader(const Array &array) {
  std::string text = endianness::native == endianness::little ? "{'descr': '<"
                                                              : "{'descr': '>";
  text += kTypeCodes[static_cast<int>(array.getType())];
  text += "', 'fortran_order': False, 'shape': (";
  for (int64_t extent : array.getShape())
    text += std::to_string(extent) + ", ";
  text += ")}";
  // The format aligns the elements to 64 bytes.
  text.resize(alignTo(text.size() + 11, 64) - 11, ' ');
  text += '\n';
  char prefix[4] = {1, 0};
  support::endian::write16le(prefix + 2, text.size());
  return (kMagic + StringRef(prefix, 4) + text).str();
}

static Error writeArchive(StringRef path, ArrayRef<NamedArray> arrays) {
  std::shared_ptr<Archive> archive;
  if (Error error =
          openArchive(path, ZIP_CREATE | ZIP_TRUNCATE).moveInto(archive))
    return error;
  zip_t *zip = archive->zip;
  std::vector<std::string> headers;
  headers.reserve(arrays.size());
  for (const auto &[name, array] : arrays) {
    std::string &header = headers.emplace_back(formatHeader(array));
    zip_buffer_fragment_t parts[] = {
        {reinterpret_cast<zip_uint8_t *>(header.data()), header.size()},
        {reinterpret_cast<zip_uint8_t *>(array.data()), array.getNumBytes()}};
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, 2, 0);
    zip_int64_t index =
        zip_file_add(zip, (name + ".npy").c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) {
      zip_source_free(source);
      return createStringError("'" + name + "': " + zip_strerror(zip));
    }
    zip_set_file_compression(zip, index, ZIP_CM_STORE, 0);
    // A fixed date, 1 January 1980, makes the file reproducible.
    zip_file_set_dostime(zip, index, 0, (1 << 5) | 1, 0);
  }
  // This writes a temporary file and renames it.
  if (zip_close(zip) != 0)
    return createStringError(Twine(zip_strerror(zip)));
  archive->zip = nullptr;
  return Error::success();
}

Error mlir::qopt::writeNumPy(StringRef path, ArrayRef<NamedArray> arrays) {
  if (!path.ends_with_insensitive(".npy")) {
    if (Error error = writeArchive(path, arrays))
      return createFileError(path, std::move(error));
    return Error::success();
  }
  if (arrays.size() != 1)
    return createFileError(
        path, createStringError("a .npy file holds one array, but there are " +
                                Twine(arrays.size()) + "; write a .npz file"));
  const Array &array = arrays.front().array;
  return writeToOutput(path, [&](raw_ostream &os) {
    os << formatHeader(array) << StringRef(array.data(), array.getNumBytes());
    return Error::success();
  });
}
