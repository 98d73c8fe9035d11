//===- Json.h - Parsing the JSON files of users -----------------*- C++ -*-===//

#ifndef QOPT_SUPPORT_JSON_H
#define QOPT_SUPPORT_JSON_H

#include "llvm/Support/JSON.h"

namespace mlir::qopt {

/// Parses `text`, which may start with a byte order mark. Nesting that would
/// exhaust the parser's stack is an error.
llvm::Expected<llvm::json::Value> parseJson(llvm::StringRef text);

} // namespace mlir::qopt

#endif // QOPT_SUPPORT_JSON_H
