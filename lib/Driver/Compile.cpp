//===- Compile.cpp - Write a compiled model to files ----------------------===//

#include "qopt/Driver/Compile.h"

#include "Project.h"

#include "qopt/Codegen/Executable.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Support/Input.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qopt;

/// Returns a self-test whose expected outputs come from plain loops on the
/// host.
static FailureOr<std::string>
buildSelfTest(ModuleOp model, CompileOptions options, StringRef headerName) {
  options.target = {};
  options.reference = true;
  options.maxArena.reset();
  auto executable = Executable::compile(model, options);
  if (failed(executable))
    return failure();
  Sample inputs = createRandomSample((*executable)->getInputs());
  Sample outputs = (*executable)->createOutputs();
  (*executable)->run(inputs, outputs, (*executable)->createArena());
  return createSelfTest(options.name, headerName, inputs, outputs);
}

static llvm::Expected<std::string> package(const CompiledModel &compiled,
                                           StringRef path) {
  if (path.ends_with(".a"))
    return createArchive(compiled);
  if (path.ends_with(".so") || path.ends_with(".dylib"))
    return createSharedLibrary(compiled, llvm::sys::path::filename(path));
  return compiled.code;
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
  if (path.ends_with("/"))
    return CodeFormat::Object;
  auto format =
      llvm::StringSwitch<std::optional<CodeFormat>>(
          llvm::sys::path::extension(path))
          .Cases({".o", ".obj", ".a", ".so", ".dylib"}, CodeFormat::Object)
          .Case(".s", CodeFormat::Assembly)
          .Case(".ll", CodeFormat::LLVMIR)
          .Default(std::nullopt);
  if (!format)
    return report(context, "'" + path +
                               "' must end in .o, .obj, .a, .so, .dylib, .s or "
                               ".ll, or in / for a project folder");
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

/// Creates the folders of `paths`, and writes `files`. A failure removes the
/// folders that were new.
static llvm::Error writeInFolders(const PendingFiles &files,
                                  ArrayRef<std::string> paths) {
  namespace fs = llvm::sys::fs;
  SmallVector<StringRef> created;
  llvm::scope_exit undo([&] {
    for (StringRef folder : llvm::reverse(created))
      (void)fs::remove(folder);
  });
  for (StringRef path : paths)
    for (size_t end = 0; (end = path.find('/', end + 1)) != StringRef::npos;) {
      StringRef folder = path.take_front(end);
      if (fs::is_directory(folder))
        continue;
      if (std::error_code error =
              fs::create_directory(folder, /*IgnoreExisting=*/false))
        return llvm::createFileError(folder, error);
      created.push_back(folder);
    }
  if (llvm::Error error = files.write())
    return error;
  undo.release();
  return llvm::Error::success();
}

LogicalResult qopt::saveCode(ModuleOp model, const CompileOptions &options,
                             const CompiledModel &compiled, StringRef path,
                             bool selfTest, PendingFiles files) {
  MLIRContext *context = model.getContext();
  std::string codePath = path.str();
  std::string stem =
      path.drop_back(llvm::sys::path::extension(path).size()).str();
  std::string testPath = stem + "_test.c";
  std::vector<std::pair<std::string, std::string>> sources;
  bool isProject = path.ends_with("/");
  if (isProject) {
    Project project = createProject(compiled);
    codePath += project.library;
    stem = (path + project.stem).str();
    // The sources' folder is built into the user's program.
    testPath = (path + options.name + "_test.c").str();
    for (auto &[name, text] : project.glue)
      sources.emplace_back(path.str() + name, std::move(text));
  }

  FailureOr<std::string> code = report(context, package(compiled, codePath));
  if (failed(code))
    return failure();
  files.add(codePath, std::move(*code));
  sources.emplace_back(stem + ".h", createHeader(compiled.interface));
  if (selfTest) {
    FailureOr<std::string> test =
        buildSelfTest(model, options, llvm::sys::path::filename(stem + ".h"));
    if (failed(test))
      return failure();
    sources.emplace_back(testPath, std::move(*test));
  }

  SmallVector<std::string> paths = {codePath};
  for (auto &[name, text] : sources) {
    if (failed(report(context, addSource(files, name, std::move(text)))))
      return failure();
    paths.push_back(name);
  }
  return report(context,
                isProject ? writeInFolders(files, paths) : files.write());
}
