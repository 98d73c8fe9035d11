//===- Compile.cpp - Write a compiled model to files ----------------------===//

#include "qopt/Driver/Compile.h"

#include "qopt/Codegen/Executable.h"
#include "qopt/Codegen/Target.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Support/Input.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Triple.h"

using namespace mlir;
using namespace mlir::qopt;

/// Returns a self-test whose expected outputs come from plain loops on the
/// host.
static FailureOr<std::string>
buildSelfTest(ModuleOp model, CompileOptions options, StringRef headerName) {
  options.target = {};
  options.reference = true;
  auto executable = Executable::compile(model, options);
  if (failed(executable))
    return failure();
  Sample inputs = createRandomSample((*executable)->getInputs());
  Sample outputs = (*executable)->createOutputs();
  (*executable)->run(inputs, outputs, (*executable)->createArena());
  return createSelfTest(options.name, headerName, inputs, outputs);
}

static llvm::Expected<std::string> package(const CompiledModel &compiled,
                                           StringRef extension) {
  if (extension == ".a")
    return createArchive(compiled);
  if (extension != ".so")
    return compiled.code;
  if (!getTriple(compiled.target).isOSBinFormatELF())
    return llvm::createStringError("only ELF targets have .so files");
  return link(StringRef(compiled.code), {"-shared"});
}

/// Adds a source file whose name the user did not give, and which may thus be
/// the user's own. qopt knows its files by their first line, which must stay.
static llvm::Error addSource(PendingFiles &files, const std::string &path,
                             std::string text) {
  if (llvm::sys::fs::is_regular_file(path)) {
    llvm::Expected<std::string> old = readTextFile(path);
    if (!old)
      return old.takeError();
    if (!old->empty() && !old->starts_with(StringRef(text).split('\n').first))
      return llvm::createStringError(
          "'" + path +
          "' was not written by qopt, and would be replaced; "
          "move it away, or give the output another name");
  }
  files.add(path, std::move(text));
  return llvm::Error::success();
}

FailureOr<CodeFormat> qopt::getCodeFormat(MLIRContext *context,
                                          StringRef path) {
  auto format = llvm::StringSwitch<std::optional<CodeFormat>>(
                    llvm::sys::path::extension(path))
                    .Cases({".o", ".a", ".so"}, CodeFormat::Object)
                    .Case(".s", CodeFormat::Assembly)
                    .Case(".ll", CodeFormat::LLVMIR)
                    .Default(std::nullopt);
  if (!format)
    return report(context, "'" + path + "' must end in .o, .a, .so, .s or .ll");
  return *format;
}

FailureOr<ModelInterface> qopt::compileToFile(ModuleOp model,
                                              const CompileOptions &options,
                                              StringRef path, bool selfTest,
                                              PendingFiles files) {
  FailureOr<CodeFormat> format = getCodeFormat(model.getContext(), path);
  if (failed(format))
    return failure();
  FailureOr<CompiledModel> compiled = compile(model, options, *format);
  if (failed(compiled) || failed(saveCode(model, options, *compiled, path,
                                          selfTest, std::move(files))))
    return failure();
  return std::move(compiled->interface);
}

LogicalResult qopt::saveCode(ModuleOp model, const CompileOptions &options,
                             const CompiledModel &compiled, StringRef path,
                             bool selfTest, PendingFiles files) {
  MLIRContext *context = model.getContext();
  StringRef extension = llvm::sys::path::extension(path);
  FailureOr<std::string> code = report(context, package(compiled, extension));
  if (failed(code))
    return failure();

  std::string stem = path.drop_back(extension.size()).str();
  files.add(path, std::move(*code));
  if (failed(report(context, addSource(files, stem + ".h",
                                       createHeader(compiled.interface)))))
    return failure();
  if (selfTest) {
    FailureOr<std::string> test =
        buildSelfTest(model, options, llvm::sys::path::filename(stem + ".h"));
    if (failed(test) ||
        failed(report(context,
                      addSource(files, stem + "_test.c", std::move(*test)))))
      return failure();
  }
  return report(context, files.write());
}
