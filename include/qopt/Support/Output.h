//===- Output.h - Write files whole or not at all ---------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_OUTPUT_H
#define QOPT_SUPPORT_OUTPUT_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/LogicalResult.h"

#include <deque>

namespace mlir::qopt {

struct OutputFile {
  std::string path;
  /// The contents are these, one after the other.
  llvm::SmallVector<llvm::StringRef, 2> pieces;
};

/// Writes files that belong together. No existing one is replaced until all
/// have been written in full. A symbolic link is followed, and a mode is kept.
/// The path `-` is standard output.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

/// Likewise writes one file, through code that opens it by name. If `write`
/// creates no file, neither does this.
llvm::Error
writeThrough(llvm::StringRef path,
             llvm::function_ref<llvm::Error(llvm::StringRef)> write);

/// Makes a write past `ulimit -f` fail like any other, and not end the process.
/// For a tool to call before it starts threads.
void blockFileSizeSignal();

/// Holds the files of a command until all else has succeeded.
class PendingFiles {
public:
  PendingFiles() = default;
  PendingFiles(PendingFiles &&) = default;

  void add(llvm::StringRef path, std::string contents) {
    files.push_back({path.str(), {texts.emplace_back(std::move(contents))}});
  }
  /// Does nothing if `path` is empty.
  void print(llvm::StringRef path,
             llvm::function_ref<void(llvm::raw_ostream &)> printer);

  llvm::Error write() const { return writeFiles(files); }

private:
  std::deque<std::string> texts;
  std::vector<OutputFile> files;
};

/// Runs the `main` of an upstream tool, which would empty its `-o` file at once
/// and remove it on failure, with a temporary file in its place. Returns the
/// exit status.
int runKeepingOutput(
    int argc, char **argv,
    llvm::function_ref<llvm::LogicalResult(int, char **)> main);

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_OUTPUT_H
