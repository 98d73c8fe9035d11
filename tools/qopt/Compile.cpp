//===- Compile.cpp - qopt compile -----------------------------------------===//

#include "Quantize.h"

#include "qopt/Driver/Compile.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {
struct CompileCommand : Command {
  CompileCommand()
      : Command("compile", "Compile a model to an object and a C header") {}

  LogicalResult run(MLIRContext *context) override {
    OwningOpRef<ModuleOp> model = loadModel(context, path);
    if (!model)
      return failure();
    std::map<std::string, std::string> files;
    FailureOr<QuantizeResult> result = QuantizeResult();
    if (quantizeFlags.isRequested())
      result = quantizeFlags.run(*model, flags.get().inputShapes, files);
    // The path is copied, since linking resets the flags.
    if (failed(result) || failed(compileToFile(*model, flags.get(),
                                               std::string(output), selfTest)))
      return failure();
    result->printSummary(llvm::outs());
    return writeAll(context, files);
  }

  ModelArgument path{*this};
  CompileFlags flags{*this};
  QuantizeFlags quantizeFlags{*this};
  cl::opt<std::string> output{
      "o", cl::sub(*this), cl::Required, cl::value_desc("file"),
      cl::desc(
          "The output: .o, .a, .so, .s or .ll; the header goes beside it")};
  cl::opt<bool> selfTest{
      "self-test", cl::sub(*this),
      cl::desc("Also write a C program that checks and times the model")};
};
} // namespace

static CompileCommand command;
