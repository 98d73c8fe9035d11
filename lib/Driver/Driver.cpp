//===- Driver.cpp - Contexts and diagnostics ------------------------------===//

#include "qopt/Driver/Driver.h"

#include "qopt/Codegen/Passes.h"
#include "qopt/Conversion/Tosa/Tosa.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "llvm/Support/ThreadPool.h"

#include <mutex>
#include <pthread.h>

using namespace mlir;
using namespace mlir::qopt;

/// All contexts share one pool. The child of a `fork` has none of its threads,
/// so there it begins anew. It is never destroyed, which would wait for them.
static llvm::ThreadPoolInterface &getThreadPool() {
  static auto *const pool = new llvm::DefaultThreadPool;
  static std::once_flag once;
  std::call_once(once, pthread_atfork, nullptr, nullptr,
                 [] { std::construct_at(pool); });
  return *pool;
}

std::unique_ptr<MLIRContext> qopt::createContext() {
  DialectRegistry registry;
  registry.insert<QOptDialect, quant::QuantDialect>();
  registerCodegenDialects(registry);
  registerTosaDialects(registry);
  auto context =
      std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  context->setThreadPool(getThreadPool());
  // An op's text may hold megabytes of weights.
  context->printOpOnDiagnostic(false);
  return context;
}

LogicalResult qopt::report(MLIRContext *context, const Twine &message) {
  return emitError(UnknownLoc::get(context), message);
}

LogicalResult qopt::report(MLIRContext *context, llvm::Error error) {
  return error ? report(context, toString(std::move(error))) : success();
}

static StringRef getLabel(DiagnosticSeverity severity) {
  switch (severity) {
  case DiagnosticSeverity::Error:
    return "error";
  case DiagnosticSeverity::Warning:
    return "warning";
  case DiagnosticSeverity::Note:
  case DiagnosticSeverity::Remark:
    return "note";
  }
  llvm_unreachable("unknown severity");
}

std::string qopt::formatDiagnostic(const Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << getLabel(diagnostic.getSeverity()) << ": ";
  Location loc = diagnostic.getLocation();
  if (auto name = loc->findInstanceOf<NameLoc>())
    os << "'" << name.getName().getValue() << "': ";
  else if (auto file = loc->findInstanceOf<FileLineColLoc>();
           file && file.getLine())
    os << file.getFilename().getValue() << ":" << file.getLine() << ":"
       << file.getColumn() << ": ";
  os << diagnostic;
  for (const Diagnostic &note : diagnostic.getNotes())
    os << "\n" << formatDiagnostic(note);
  return text;
}
