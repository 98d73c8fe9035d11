//===- ScratchFolder.cpp - A temporary folder -----------------------------===//

#include "qopt/Support/ScratchFolder.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;
using mlir::qopt::ScratchFolder;

Expected<ScratchFolder> ScratchFolder::create() {
  SmallString<128> path;
  if (std::error_code code = sys::fs::createUniqueDirectory("qopt", path))
    return createStringError("cannot create a temporary folder: " +
                             code.message());
  return ScratchFolder(path);
}

ScratchFolder::~ScratchFolder() {
  if (!path.empty())
    std::ignore = sys::fs::remove_directories(path);
}
