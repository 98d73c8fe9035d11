//===- Driver.cpp - Load and save models ----------------------------------===//

#include "qopt/Driver/Driver.h"

#include "qopt/Codegen/Passes.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qopt;

std::unique_ptr<MLIRContext> qopt::createContext() {
  DialectRegistry registry;
  registry.insert<QOptDialect, quant::QuantDialect>();
  registerCodegenDialects(registry);
  auto context = std::make_unique<MLIRContext>(registry);
  // An op's text may hold megabytes of weights.
  context->printOpOnDiagnostic(false);
  return context;
}

OwningOpRef<ModuleOp> qopt::loadModel(MLIRContext *context, StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer) {
    (void)report(context, llvm::createFileError(path, buffer.getError()));
    return nullptr;
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(*buffer), SMLoc());
  return parseSourceFile<ModuleOp>(sources, context);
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
