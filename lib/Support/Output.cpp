//===- Output.cpp - Write files whole or not at all -----------------------===//

#include "qopt/Support/Output.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
namespace fs = sys::fs;

static std::error_code writeAll(raw_fd_ostream &os, StringRef contents) {
  os << contents;
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  return code;
}

// `llvm::writeToOutput` would replace the old file even if the disk filled up.
Error mlir::qopt::writeFiles(ArrayRef<OutputFile> files) {
  if (files.empty())
    return Error::success();
  const OutputFile &file = files.front();
  if (fs::is_directory(file.path))
    return createFileError(file.path,
                           make_error_code(std::errc::is_a_directory));

  // A device or a pipe must not be renamed over.
  if (file.path == "-" ||
      (fs::exists(file.path) && !fs::is_regular_file(file.path))) {
    std::error_code code;
    raw_fd_ostream os(file.path, code);
    if (code || (code = writeAll(os, file.contents)))
      return createFileError(file.path, code);
    return writeFiles(files.drop_front());
  }

  Expected<fs::TempFile> temporary = fs::TempFile::create(
      file.path + ".%%%%%%.tmp",
      file.isExecutable ? fs::all_all : fs::all_read | fs::all_write);
  if (!temporary)
    return createFileError(file.path, temporary.takeError());
  raw_fd_ostream os(temporary->FD, /*shouldClose=*/false);
  std::error_code code = writeAll(os, file.contents);
  if (Error error = code ? createFileError(file.path, code)
                         : writeFiles(files.drop_front()))
    return joinErrors(std::move(error), temporary->discard());
  if (Error error = temporary->keep(file.path))
    return createFileError(file.path, std::move(error));
  return Error::success();
}
