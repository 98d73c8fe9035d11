//===- Run.cpp - qopt run -------------------------------------------------===//

#include "Command.h"

#include "qopt/Driver/Compile.h"
#include "qopt/Format/Samples.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {
struct RunCommand : Command {
  RunCommand()
      : Command("run", "Run a model on samples; under QEMU for another CPU") {}

  LogicalResult run(MLIRContext *context) override {
    FailureOr<CompileOptions> options = flags.getCompileOptions(context);
    OwningOpRef<ModuleOp> model =
        failed(options) ? nullptr : loadModel(context, path);
    if (!model)
      return failure();
    // Linking for QEMU resets the flags.
    std::string outputPath = output;
    auto results =
        runWithOptions(*model, *options, input, flags.get(listImageOptions()),
                       {signature, threads, realValues, vectorBits});
    if (failed(results))
      return failure();
    return report(context, writeNumPy(outputPath, *results));
  }

  ModelArgument path{*this};
  DriverFlags flags{*this, {listCompileOptions(), listImageOptions()}};
  ThreadsFlag threads{*this};
  cl::opt<std::string> input{"input", cl::sub(*this), cl::Required,
                             cl::value_desc("data"), cl::desc("The samples")};
  cl::opt<std::string> output{"o", cl::sub(*this), cl::Required,
                              cl::value_desc("file"),
                              cl::desc("The outputs: .npz, or .npy for one")};
  cl::opt<std::string> signature{
      "signature", cl::sub(*this), cl::value_desc("key"),
      cl::desc("The signature to run (default: serving_default, or else the "
               "first)")};
  cl::opt<bool> realValues{"dequantize", cl::sub(*this),
                           cl::desc("Write real values in place of codes")};
  cl::opt<unsigned> vectorBits{
      "vlen", cl::sub(*this), cl::value_desc("bits"),
      cl::desc("The vector length of the emulated RISC-V CPU")};
};
} // namespace

static RunCommand command;
