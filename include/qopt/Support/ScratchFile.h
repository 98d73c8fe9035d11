//===- ScratchFile.h - A temporary file -------------------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_SCRATCHFILE_H
#define QOPT_SUPPORT_SCRATCHFILE_H

#include "llvm/Support/FileSystem.h"

namespace mlir::qopt {

/// A private file for another program or library. It is removed when this
/// object goes, or when a signal ends the process, as a folder could not be.
class ScratchFile {
public:
  static llvm::Expected<ScratchFile> create(llvm::StringRef contents = {});
  ScratchFile(ScratchFile &&) = default;
  ~ScratchFile() { llvm::consumeError(file.discard()); }

  const std::string &getPath() const { return file.TmpName; }
  /// It starts at the beginning of the file.
  int getDescriptor() const { return file.FD; }

private:
  explicit ScratchFile(llvm::sys::fs::TempFile file) : file(std::move(file)) {}

  llvm::sys::fs::TempFile file;
};

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_SCRATCHFILE_H
