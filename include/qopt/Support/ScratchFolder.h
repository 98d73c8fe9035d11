//===- ScratchFolder.h - A temporary folder ---------------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_SCRATCHFOLDER_H
#define QOPT_SUPPORT_SCRATCHFOLDER_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

namespace mlir::qopt {

/// A new folder, which is removed with its contents when this object goes.
class ScratchFolder {
public:
  static llvm::Expected<ScratchFolder> create();
  ScratchFolder(ScratchFolder &&other) : path(std::exchange(other.path, {})) {}
  ~ScratchFolder();

  std::string getPath(const llvm::Twine &name) const {
    return (path + "/" + name).str();
  }

private:
  explicit ScratchFolder(llvm::StringRef path) : path(path) {}

  std::string path;
};

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_SCRATCHFOLDER_H
