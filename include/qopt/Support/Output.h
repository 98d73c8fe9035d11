//===- Output.h - Write files whole or not at all ---------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_OUTPUT_H
#define QOPT_SUPPORT_OUTPUT_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mlir::qopt {

struct OutputFile {
  std::string path;
  llvm::StringRef contents;
  bool isExecutable = false;
};

/// Writes files that belong together. No existing one is replaced until all
/// have been written in full. The path `-` is standard output.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_OUTPUT_H
