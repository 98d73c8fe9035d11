//===- ScratchFile.cpp - A temporary file ---------------------------------===//

#include "qopt/Support/ScratchFile.h"

#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using mlir::qopt::ScratchFile;

Expected<ScratchFile> ScratchFile::create(StringRef contents) {
  SmallString<128> folder;
  sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  Expected<sys::fs::TempFile> file =
      sys::fs::TempFile::create(folder + "/qopt-%%%%%%%%", sys::fs::owner_all);
  if (!file)
    return createFileError(folder, file.takeError());
  ScratchFile scratch(std::move(*file));
  raw_fd_ostream os(scratch.file.FD, /*shouldClose=*/false);
  os << contents;
  os.seek(0);
  if (std::error_code code = os.error()) {
    os.clear_error();
    return createFileError(scratch.getPath(), code);
  }
  return scratch;
}
