//===- NumPy.cpp - Reading and writing .npy and .npz files ----------------===//

#include "qopt/Format/NumPy.h"

#include "qopt/Support/Limits.h"
#include "qopt/Support/Output.h"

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

  /// Returns how many bytes it has read, which is 0 at the end.
  virtual Expected<size_t> readSome(uint64_t offset,
                                    MutableArrayRef<char> buffer) const = 0;

  uint64_t size = 0;
  /// Whether they have a checksum that is yet to be compared.
  bool isUnchecked = false;
  /// Whether they can only be read in order.
  bool isCompressed = false;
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
  uint64_t size = 0;
  std::mutex mutex;
};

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
  Error readHeader();
  Expected<Array> read(int64_t first,
                       ArrayRef<int64_t> viewShape) const override;

  mutable std::unique_ptr<Bytes> bytes;

private:
  Error parseHeader(StringRef header);
  Error checkMember() const;
  Error prepare() const;
  Expected<Array> readStored(int64_t first, ArrayRef<int64_t> viewShape) const;

  /// Where the elements begin.
  mutable uint64_t start = 0;
  bool isSwapped = false, isColumnMajor = false;
  mutable std::mutex mutex;
  mutable std::string damage;
  mutable std::optional<Array> rowMajor;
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

Error StoredArray::parseHeader(StringRef header) {
  StringRef descriptor = findEntry(header, "descr").take_until([](char c) {
    return c == '\'' || c == '"';
  });
  const StringLiteral *code = find(kTypeCodes, descriptor.ltrim("<>|="));
  if (code == std::end(kTypeCodes))
    return createStringError("the element type '" + descriptor +
                             "' is not a plain number");
  type = static_cast<ElementType>(code - kTypeCodes);
  isSwapped = descriptor.starts_with(
      endianness::native == endianness::little ? ">" : "<");
  isColumnMajor = findEntry(header, "fortran_order").starts_with("True");

  StringRef extents = findEntry(header, "shape");
  if (!extents.consume_front("(") || !extents.contains(')'))
    return createStringError("the header has no shape");
  std::optional<int64_t> bound = getByteWidth(type);
  for (StringRef text : split(extents.split(')').first, ',')) {
    if (text.trim().empty())
      continue;
    int64_t extent;
    if (text.trim().rtrim('L').getAsInteger(10, extent) || extent < 0 ||
        !(bound = checkedMul<int64_t>(*bound, std::max<int64_t>(extent, 1))))
      return createStringError("the shape is not valid");
    shape.push_back(extent);
    if (std::ssize(shape) > kMaxRank + 1)
      return createStringError("the rank is past the limit of " +
                               Twine(kMaxRank + 1));
  }
  if (countElements(shape) * getByteWidth(type) > bytes->size - start)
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

Error StoredArray::readHeader() {
  // The magic string, a version, and the header's length in 2 or 4 bytes.
  char prefix[12] = {};
  if (Error error = bytes->read(0, {prefix, 10}))
    return error;
  if (!StringRef(prefix, sizeof(prefix)).starts_with(kMagic))
    return createStringError("not a NumPy array");
  start = prefix[6] == 1 ? 10 : 12;
  if (Error error = bytes->read(10, {prefix + 10, start - 10}))
    return error;
  uint64_t length = support::endian::read32le(prefix + 8);
  if (length > 1 << 16 || start + length > bytes->size)
    return createStringError("the header's length is not valid");
  std::string header(length, ' ');
  if (Error error = bytes->read(start, {header.data(), header.size()}))
    return error;
  start += length;
  return parseHeader(header);
}

/// Hands `source` from `start` on to `consume`, in order.
static Error scan(const Bytes &source, uint64_t start,
                  function_ref<Error(ArrayRef<char>)> consume) {
  std::vector<char> buffer(1 << 20);
  for (uint64_t offset = start; offset < source.size; offset += buffer.size()) {
    buffer.resize(std::min<uint64_t>(buffer.size(), source.size - offset));
    if (Error error = source.read(offset, buffer))
      return error;
    if (Error error = consume(buffer))
      return error;
  }
  // An archive compares its checksum only when it is read past the end.
  return source.readSome(source.size, buffer).takeError();
}

/// Copies `source` from `start` on to a nameless file, where it can be read in
/// any order.
static Expected<std::unique_ptr<Bytes>> spill(const Bytes &source,
                                              uint64_t start) {
  int descriptor;
  SmallString<64> path;
  if (std::error_code code =
          sys::fs::createTemporaryFile("qopt", "npy", descriptor, path))
    return errorCodeToError(code);
  auto bytes =
      std::make_unique<FileBytes>(sys::fs::convertFDToNativeFile(descriptor));
  bytes->size = source.size - start;
  if (std::error_code code = sys::fs::remove(path))
    return errorCodeToError(code);

  raw_fd_ostream os(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  if (Error error = scan(source, start, [&](ArrayRef<char> part) -> Error {
        os.write(part.data(), part.size());
        std::error_code code = os.error();
        os.clear_error();
        return code ? createFileError(path, code) : Error::success();
      }))
    return error;
  return bytes;
}

Expected<Array> StoredArray::readStored(int64_t first,
                                        ArrayRef<int64_t> viewShape) const {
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

/// Reads a member of an archive once in full, which compares its checksum.
Error StoredArray::checkMember() const {
  if (!bytes->isCompressed)
    return scan(*bytes, start, [](ArrayRef<char>) { return Error::success(); });
  return spill(*bytes, std::exchange(start, 0)).moveInto(bytes);
}

/// Does the work that only an array which is read deserves.
Error StoredArray::prepare() const {
  std::scoped_lock lock(mutex);
  if (!problem.empty())
    return createStringError(problem);
  // A second attempt would no longer compare the checksum.
  if (std::exchange(bytes->isUnchecked, false))
    damage = toString(checkMember());
  if (!damage.empty())
    return createStringError("the archive's array '" + name +
                             "' cannot be read: " + damage);
  if (!isColumnMajor || rowMajor)
    return Error::success();
  // Each sample is spread over the whole file, so this order cannot stream.
  Expected<Array> all = readStored(0, shape);
  if (all)
    rowMajor = toRowMajor(*all);
  return all.takeError();
}

Expected<Array> StoredArray::read(int64_t first,
                                  ArrayRef<int64_t> viewShape) const {
  if (Error error = prepare())
    return error;
  if (rowMajor)
    return rowMajor->view(first, viewShape);
  return readStored(first, viewShape);
}

static std::unique_ptr<LazyArray>
openMember(const std::shared_ptr<Archive> &archive, const zip_stat_t &stat) {
  auto array = std::make_unique<StoredArray>();
  array->name = StringRef(stat.name).drop_back(4);
  zip_file_t *member = zip_fopen_index(archive->zip, stat.index, 0);
  if (!member) {
    array->problem = zip_strerror(archive->zip);
    return array;
  }
  array->bytes = std::make_unique<MemberBytes>(archive, member);
  array->bytes->isUnchecked = true;
  array->bytes->isCompressed = stat.comp_method != ZIP_CM_STORE;
  array->bytes->size =
      array->bytes->isCompressed
          ? stat.size
          : std::min({stat.size, stat.comp_size, archive->size});
  array->problem = toString(array->readHeader());
  return array;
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
  if (StringRef(magic, 2) != "PK") {
    auto array = std::make_unique<StoredArray>();
    array->bytes = std::move(bytes);
    Error error = array->readHeader();
    arrays.push_back(std::move(array));
    return error;
  }

  std::shared_ptr<Archive> archive;
  if (Error error = openArchive(path, ZIP_RDONLY).moveInto(archive))
    return error;
  archive->size = bytes->size;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive->zip, 0); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(archive->zip, i, 0, &stat) != 0)
      return createStringError(Twine(zip_strerror(archive->zip)));
    if (StringRef(stat.name).ends_with(".npy"))
      arrays.push_back(openMember(archive, stat));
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
  if (zip_close(zip) != 0)
    return createStringError(Twine(zip_strerror(zip)));
  archive->zip = nullptr;
  return Error::success();
}

Error mlir::qopt::writeNumPy(StringRef path, ArrayRef<NamedArray> arrays) {
  // libzip would take this for a request to remove the file.
  if (arrays.empty())
    return createFileError(path,
                           createStringError("there is no array to write"));
  if (!path.ends_with_insensitive(".npy"))
    return writeThrough(path, [&](StringRef output) -> Error {
      if (Error error = writeArchive(output, arrays))
        return createFileError(path, std::move(error));
      return Error::success();
    });
  if (arrays.size() != 1)
    return createFileError(
        path, createStringError("a .npy file holds one array, but there are " +
                                Twine(arrays.size()) + "; write a .npz file"));
  const Array &array = arrays.front().array;
  std::string header = formatHeader(array);
  return writeFiles(
      {{path.str(), {header, {array.data(), array.getNumBytes()}}}});
}
