//===- Fuzzer.h - What the fuzzers share ------------------------*- C++ -*-===//

#ifndef QOPT_TEST_FUZZ_FUZZER_H
#define QOPT_TEST_FUZZ_FUZZER_H

#include "qopt/Driver/Driver.h"
#include "qopt/Driver/Quantize.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

/// Defines libFuzzer's entry point, whose body sees the input as `bytes`.
#define QOPT_FUZZ(bytes)                                                       \
  static void fuzz(llvm::StringRef);                                           \
  extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {    \
    fuzz({reinterpret_cast<const char *>(data), size});                        \
    return 0;                                                                  \
  }                                                                            \
  static void fuzz(llvm::StringRef bytes)

namespace mlir::qopt::fuzzing {

/// The text of the last diagnostic.
inline std::string lastMessage;

inline void require(bool holds, const Twine &promise) {
  if (!holds)
    llvm::report_fatal_error("broken promise: " + promise + "; " + lastMessage);
}

/// A context is slow to create and never frees an attribute, so each serves a
/// few hundred inputs.
inline MLIRContext *getContext() {
  static std::unique_ptr<MLIRContext> context;
  static unsigned uses = 0;
  if (uses++ % 500 == 0) {
    context = createContext();
    context->disableMultithreading();
    context->getDiagEngine().registerHandler([](Diagnostic &diagnostic) {
      lastMessage = formatDiagnostic(diagnostic);
    });
  }
  return context.get();
}

/// Returns the path of a file that holds `bytes`.
inline std::string store(StringRef bytes, StringRef name) {
  static SmallString<64> folder;
  static llvm::scope_exit cleanUp(
      [] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  if (folder.empty())
    require(!llvm::sys::fs::createUniqueDirectory("qopt", folder),
            "there is a temporary folder");
  std::string path = (folder + "/" + name).str();
  std::ignore = llvm::sys::fs::remove(path);
  std::error_code code;
  llvm::raw_fd_ostream(path, code) << bytes;
  return path;
}

/// Quantizes a small model, which must give an error or a valid result.
inline void quantizeExample(const QuantizeOptions &options) {
  OwningOpRef<ModuleOp> model = loadModel(getContext(), QOPT_EXAMPLE);
  require(!!model, "the example loads");
  if (succeeded(quantizeModel(*model, nullptr, options)))
    require(succeeded(verify(*model)), "a quantized model is valid");
}

} // namespace mlir::qopt::fuzzing

#endif // QOPT_TEST_FUZZ_FUZZER_H
