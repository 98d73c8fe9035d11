//===- ForeignFiles.h - Files that users take for models --------*- C++ -*-===//

#ifndef QOPT_LIB_DRIVER_FOREIGNFILES_H
#define QOPT_LIB_DRIVER_FOREIGNFILES_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace mlir::qopt {

/// If `file` has a well-known format that qopt does not read, returns an error
/// that says what it is and what to do next.
llvm::Error refuseForeignFile(llvm::MemoryBufferRef file);

/// Likewise if `path` is a folder, as a SavedModel is.
llvm::Error refuseFolder(llvm::StringRef path);

} // namespace mlir::qopt

#endif // QOPT_LIB_DRIVER_FOREIGNFILES_H
