//===- Quantize.cpp - qopt quantize ---------------------------------------===//

#include "Command.h"

#include "qopt/Format/TFLite/TFLite.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qopt;

namespace {
struct QuantizeCommand : Command {
  QuantizeCommand()
      : Command("quantize", "Quantize a model, and print its error") {}

  LogicalResult run(MLIRContext *context) override {
    std::string format = getModelFormat(output);
    if (!llvm::is_contained({"tflite", "circle", "mlir", "tosa"}, format))
      return report(context, "the output '" + output +
                                 "' must end in .tflite, .circle or .mlir");
    OwningOpRef<ModuleOp> model = loadModel(context, path);
    if (!model)
      return failure();
    PendingFiles files;
    FailureOr<QuantizeResult> result =
        quantizeWithOptions(*model, nullptr, flags.get(listQuantizeOptions()),
                            getTerminalProgress(), &files);
    if (failed(result))
      return failure();
    FailureOr<std::string> bytes = serializeModel(*model, format);
    if (failed(bytes))
      return failure();

    uint64_t before = 0, after = bytes->size();
    (void)llvm::sys::fs::file_size(path, before);
    files.add(output, std::move(*bytes));
    if (failed(report(context, files.write())))
      return failure();
    TextStream os(output == "-" ? llvm::errs() : llvm::outs());
    result->printSummary(os);
    if (format == "tflite")
      os << "Runs on: " << llvm::join(listAbleRuntimes(*model), ", ") << '\n';
    os << llvm::formatv("Size: {0:N} -> {1:N} bytes\n", before, after);
    return success();
  }

  ModelArgument path{*this};
  DriverFlags flags{*this, {listQuantizeOptions()}};
  cl::opt<std::string> output{
      "o", cl::sub(*this), cl::Required, cl::value_desc("file"),
      cl::desc("The result: .tflite, .circle or .mlir")};
};
} // namespace

static QuantizeCommand command;
