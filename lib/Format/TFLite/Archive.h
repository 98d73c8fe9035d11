//===- Archive.h - The zip archive that may follow a model ------*- C++ -*-===//

#ifndef QOPT_LIB_FORMAT_TFLITE_ARCHIVE_H
#define QOPT_LIB_FORMAT_TFLITE_ARCHIVE_H

// Label files are appended to a model as a zip archive, whose directory counts
// offsets from the start of the file. Moving the archive changes only those, so
// its entries are never unpacked.

#include "mlir/Support/LLVM.h"

#include <optional>
#include <string>

namespace mlir::qopt::tflite {

/// Returns the archive that ends `file`, as it must read when it starts at byte
/// `position`; nothing if there is no intact archive.
std::optional<std::string> moveArchive(StringRef file, uint64_t position);

} // namespace mlir::qopt::tflite

#endif // QOPT_LIB_FORMAT_TFLITE_ARCHIVE_H
