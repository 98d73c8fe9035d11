//===- Archive.cpp - The zip archive that may follow a model --------------===//

#include "Archive.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace llvm::support::endian;

// The sizes of the fixed parts of a directory entry and of the end record.
static constexpr size_t kEntryBytes = 46;
static constexpr size_t kEndBytes = 22;

std::optional<std::string> qopt::tflite::moveArchive(StringRef file,
                                                     uint64_t position) {
  // The end record is followed only by its comment.
  StringRef tail = file.take_back(kEndBytes + UINT16_MAX);
  size_t found = tail.rfind("PK\5\6");
  if (found == StringRef::npos || tail.size() - found < kEndBytes ||
      tail.size() - found != kEndBytes + read16le(tail.data() + found + 20))
    return std::nullopt;
  size_t end = file.size() - tail.size() + found;
  uint32_t directoryBytes = read32le(file.data() + end + 12);
  uint32_t directoryOffset = read32le(file.data() + end + 16);
  if (directoryBytes > end)
    return std::nullopt;

  // Find every offset, and the least of them, which is the archive's start.
  SmallVector<size_t> fields = {end + 16};
  uint32_t first = directoryOffset;
  size_t directory = end - directoryBytes;
  for (size_t entry = directory; entry < end;) {
    const char *bytes = file.data() + entry;
    if (end - entry < kEntryBytes || StringRef(bytes, 4) != "PK\1\2")
      return std::nullopt;
    fields.push_back(entry + 42);
    first = std::min(first, read32le(bytes + 42));
    entry += kEntryBytes + read16le(bytes + 28) + read16le(bytes + 30) +
             read16le(bytes + 32);
  }
  if (directoryOffset - first > directory)
    return std::nullopt;
  size_t start = directory - (directoryOffset - first);

  // Past 4 GB the offsets cannot be absolute, and readers work out the shift.
  std::string archive = file.drop_front(start).str();
  if (position + archive.size() > UINT32_MAX)
    position = 0;
  for (size_t field : fields)
    write32le(&archive[field - start],
              read32le(file.data() + field) - first + position);
  return archive;
}
