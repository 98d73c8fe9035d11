//===- Json.cpp - Parsing the JSON files of users -------------------------===//

#include "qopt/Support/Json.h"

using namespace llvm;

static constexpr int kMaxDepth = 64;

Expected<json::Value> mlir::qopt::parseJson(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  int depth = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '\\')
      ++i;
    else if (c == '"')
      isQuoted = !isQuoted;
    else if (!isQuoted)
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMaxDepth)
      return createStringError("nested more than " + Twine(kMaxDepth) +
                               " deep");
  }
  return json::parse(text);
}
