//===- CSource.h - Helpers for writing C ------------------------*- C++ -*-===//

#ifndef QOPT_LIB_CODEGEN_OUTPUT_CSOURCE_H
#define QOPT_LIB_CODEGEN_OUTPUT_CSOURCE_H

#include "qopt/Support/Array.h"

namespace mlir::qopt {

/// Returns a string literal for `text`, which is also safe in a comment.
std::string quoteForC(llvm::StringRef text);

/// Returns the C type of an element, or of each part of a complex one.
std::string getCType(ElementType type);

} // namespace mlir::qopt

#endif // QOPT_LIB_CODEGEN_OUTPUT_CSOURCE_H
