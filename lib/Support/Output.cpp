//===- Output.cpp - Write files whole or not at all -----------------------===//

#include "qopt/Support/Output.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/WithColor.h"
#include "llvm/Support/raw_ostream.h"

#include <csignal>
#include <filesystem>

using namespace llvm;
using namespace mlir::qopt;
namespace fs = sys::fs;

static constexpr StringLiteral kTemporarySuffix = ".%%%%%%.tmp";

/// Returns the file that `path` leads to, which need not exist yet. There is
/// none if it must be written in place, as a device or a pipe must.
static std::optional<std::string> findReplaceable(StringRef path) {
  fs::file_status status;
  std::error_code missing = fs::status(path, status);
  if (path == "-" || (missing ? missing != std::errc::no_such_file_or_directory
                              : !is_regular_file(status)))
    return std::nullopt;
  // The links end, or `status` would have said so.
  std::error_code code;
  std::filesystem::path target = std::filesystem::absolute(path.str(), code);
  while (is_symlink(target, code))
    target = target.parent_path() / read_symlink(target, code);
  // /dev/stdout may lead to a file that no longer has a name.
  if (!missing && !fs::equivalent(path, target.native()))
    return std::nullopt;
  std::filesystem::path canonical = weakly_canonical(target, code);
  return code ? target : canonical;
}

/// Gives `temporary` the mode of the file `old`, if there is one.
static std::error_code inheritMode(StringRef temporary, StringRef old) {
  ErrorOr<fs::perms> mode = fs::getPermissions(old);
  return mode ? fs::setPermissions(temporary, *mode) : std::error_code();
}

static std::error_code writeAll(raw_fd_ostream &os,
                                ArrayRef<StringRef> pieces) {
  for (StringRef piece : pieces)
    os << piece;
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  return code;
}

// `llvm::writeToOutput` would replace the old file even if the disk filled up.
static Error writeRest(ArrayRef<OutputFile> files, StringSet<> &targets) {
  if (files.empty())
    return Error::success();
  const OutputFile &file = files.front();
  std::optional<std::string> target = findReplaceable(file.path);
  if (!target) {
    std::error_code code;
    raw_fd_ostream os(file.path, code);
    if (code || (code = writeAll(os, file.pieces)))
      return createFileError(file.path, code);
    return writeRest(files.drop_front(), targets);
  }

  if (!targets.insert(*target).second)
    return createFileError(file.path,
                           createStringError("two outputs have this name"));
  Expected<fs::TempFile> temporary =
      fs::TempFile::create(*target + kTemporarySuffix);
  if (!temporary)
    return createFileError(file.path, temporary.takeError());
  raw_fd_ostream os(temporary->FD, /*shouldClose=*/false);
  std::error_code code = inheritMode(temporary->TmpName, *target);
  if (!code)
    code = writeAll(os, file.pieces);
  if (Error error = code ? createFileError(file.path, code)
                         : writeRest(files.drop_front(), targets))
    return joinErrors(std::move(error), temporary->discard());
  if (Error error = temporary->keep(*target))
    return createFileError(file.path, std::move(error));
  return Error::success();
}

Error mlir::qopt::writeFiles(ArrayRef<OutputFile> files) {
  StringSet<> targets;
  return writeRest(files, targets);
}

Error mlir::qopt::writeThrough(StringRef path,
                               function_ref<Error(StringRef)> write) {
  std::optional<std::string> target = findReplaceable(path);
  if (!target)
    return write(path);
  SmallString<128> temporary;
  fs::createUniquePath(*target + kTemporarySuffix, temporary,
                       /*MakeAbsolute=*/false);
  FileRemover remover(temporary);
  if (Error error = write(temporary); error || !fs::exists(temporary))
    return error;
  std::error_code code = inheritMode(temporary, *target);
  if (code || (code = fs::rename(temporary, *target)))
    return createFileError(path, code);
  return Error::success();
}

void mlir::qopt::PendingFiles::print(
    StringRef path, function_ref<void(raw_ostream &)> printer) {
  if (path.empty())
    return;
  std::string text;
  raw_string_ostream os(text);
  printer(os);
  add(path, std::move(text));
}

// Ignoring the signal would last only until LLVM installs its crash handlers.
void mlir::qopt::blockFileSizeSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int mlir::qopt::runKeepingOutput(
    int argc, char **argv, function_ref<LogicalResult(int, char **)> main) {
  blockFileSizeSignal();
  StringRef path = "-";
  for (int i = 1; i < argc; ++i) {
    auto [flag, value] = StringRef(argv[i]).split('=');
    if (flag == "-o" || flag == "--o")
      path = value.empty() && i + 1 < argc ? argv[++i] : value;
  }
  bool hasReported = false;
  Error error = writeThrough(path, [&](StringRef output) -> Error {
    // The last `-o` wins.
    std::string flag = ("-o=" + output).str();
    SmallVector<char *> arguments(argv, argv + argc);
    if (output != path)
      arguments.push_back(flag.data());
    hasReported = failed(main(arguments.size(), arguments.data()));
    return hasReported ? createStringError("failed") : Error::success();
  });
  if (!error)
    return EXIT_SUCCESS;
  std::string message = toString(std::move(error));
  if (!hasReported)
    WithColor::error() << message << "\n";
  return EXIT_FAILURE;
}
