//===- Driver.cpp - Load and save models ----------------------------------===//

#include "qopt/Driver/Driver.h"

#include "ForeignFiles.h"

#include "qopt/Codegen/Passes.h"
#include "qopt/Conversion/Tosa/Tosa.h"
#include "qopt/Dialect/QOpt/IR/QOpt.h"
#include "qopt/Format/TFLite/TFLite.h"
#include "qopt/Support/Input.h"
#include "qopt/Support/Limits.h"
#include "qopt/Support/Output.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"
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

OwningOpRef<ModuleOp> qopt::loadModel(MLIRContext *context, StringRef path) {
  if (failed(report(context, refuseFolder(path))))
    return nullptr;
  auto buffer = report(context, readFile(path));
  return failed(buffer) ? nullptr : parseModel(context, **buffer);
}

/// Returns the MLIR in `file`, as text or bytecode that upstream can parse.
static llvm::Expected<StringRef> prepareSource(llvm::MemoryBufferRef file,
                                               std::string &storage) {
  if (isBytecode(file))
    return file.getBuffer();
  StringRef text;
  llvm::Error error = decodeText(file.getBuffer(), storage).moveInto(text);
  if (!error && text.take_front(256).contains('\0'))
    error = llvm::createStringError("not a TFLite, Circle or MLIR model");
  if (error || (error = checkBrackets(text)))
    return llvm::createFileError(file.getBufferIdentifier(), std::move(error));
  return text;
}

static OwningOpRef<ModuleOp> parseMLIR(MLIRContext *context,
                                       llvm::MemoryBufferRef file) {
  std::string storage;
  FailureOr<StringRef> source = report(context, prepareSource(file, storage));
  if (failed(source))
    return nullptr;
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(*source, file.getBufferIdentifier()),
      SMLoc());
  OwningOpRef<ModuleOp> model = parseSourceFile<ModuleOp>(sources, context);
  if (!model)
    return nullptr;
  int64_t ops = 0;
  model->walk([&](Operation *op) {
    ops += op->getNumOperands() > 0 && !op->hasTrait<OpTrait::IsTerminator>();
  });
  if (ops > kMaxOps) {
    emitError(model->getLoc())
        << "the model is past the limit of " << kMaxOps << " operators";
    return nullptr;
  }
  return failed(convertTosaToQOpt(*model)) ? nullptr : std::move(model);
}

OwningOpRef<ModuleOp> qopt::parseModel(MLIRContext *context,
                                       llvm::MemoryBufferRef file) {
  if (identifyModel(file.getBuffer()))
    return importModel(file, context);
  if (failed(report(context, refuseForeignFile(file))))
    return nullptr;
  // A damaged model must not be taken for text.
  StringRef extension = llvm::sys::path::extension(file.getBufferIdentifier());
  if (extension.equals_insensitive(".tflite") ||
      extension.equals_insensitive(".circle"))
    return importModel(file, context);
  return parseMLIR(context, file);
}

FailureOr<std::string> qopt::serializeModel(ModuleOp model, StringRef format) {
  if (format == "tosa") {
    OwningOpRef<ModuleOp> copy = model.clone();
    PassManager passes(model.getContext());
    passes.addPass(createConvertQOptToTosaPass());
    if (failed(passes.run(*copy)))
      return failure();
    return serializeModel(*copy, "mlir");
  }
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (format == "mlir")
    model->print(os, OpPrintingFlags().assumeVerified());
  else if (format != "tflite" && format != "circle")
    return report(
        model.getContext(),
        "'" + format +
            "' is not a model format; use tflite, circle, mlir or tosa");
  else if (failed(exportModel(model,
                              format == "circle" ? ModelFormat::Circle
                                                 : ModelFormat::TFLite,
                              os)))
    return failure();
  return bytes;
}

std::string qopt::getModelFormat(StringRef path) {
  if (path.ends_with_insensitive(".tosa.mlir"))
    return "tosa";
  return path == "-" ? "mlir"
                     : llvm::sys::path::extension(path).substr(1).lower();
}

LogicalResult qopt::saveModel(ModuleOp model, StringRef path) {
  FailureOr<std::string> bytes = serializeModel(model, getModelFormat(path));
  if (failed(bytes))
    return failure();
  return report(model.getContext(), writeFiles({{path.str(), {*bytes}}}));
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
