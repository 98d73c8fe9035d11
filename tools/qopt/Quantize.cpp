//===- Quantize.cpp - qopt quantize ---------------------------------------===//

#include "Quantize.h"

#include "qopt/Quantizer/Transforms.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qopt;

DataFlags::DataFlags(cl::SubCommand &command, StringRef name)
    : in(command),
      path(name, in, cl::value_desc("data"),
           cl::desc("The samples: .npz, .npy, a folder of images or raw files, "
                    "or a list of raw files")) {}

llvm::Expected<std::unique_ptr<SampleSource>>
DataFlags::operator()(ArrayRef<TensorSpec> inputs) const {
  ImageOptions images;
  if (!mean.empty())
    images.mean.assign(mean.begin(), mean.end());
  if (!deviation.empty())
    images.deviation.assign(deviation.begin(), deviation.end());
  images.size = size;
  return openSamples(path, inputs, images);
}

WorkOptions qopt::getWorkOptions(unsigned threads,
                                 ArrayRef<std::string> inputShapes) {
  WorkOptions options{threads, inputShapes, nullptr};
  if (llvm::errs().is_displayed())
    options.progress = [](StringRef stage, size_t done, size_t total) {
      // Erase the line, and leave the cursor where later text will cover it.
      llvm::errs() << "\033[K";
      if (done < total)
        llvm::errs() << stage << ": " << done << " of " << total << "\r";
      return true;
    };
  return options;
}

bool QuantizeFlags::isRequested() const {
  return data.isGiven() || !loadStatistics.empty() || !weightsOnly.empty() ||
         staticRanges || scheme.getNumOccurrences() || !ranges.empty();
}

QuantizeOptions QuantizeFlags::getOptions() const {
  auto ifGiven = [](const cl::opt<double> &flag) {
    return flag.getNumOccurrences() ? std::optional<double>(flag)
                                    : std::nullopt;
  };
  QuantizeOptions options;
  options.scheme = scheme;
  options.granularity = granularity;
  options.config = config;
  options.inputTypes = ArrayRef<std::string>(inputTypes);
  options.outputTypes = ArrayRef<std::string>(outputTypes);
  options.ranges = ArrayRef<std::string>(ranges);
  options.staticRanges = staticRanges;
  options.weightsOnly = weightsOnly;
  options.tfStyleMaxPool = tfStyleMaxPool;
  options.keepRanges = keepRanges;
  options.explain = explain;
  options.method = method;
  options.calibration.method = calibration;
  options.calibration.loadPaths = ArrayRef<std::string>(loadStatistics);
  options.calibration.recordsEverything = !saveStatistics.empty();
  options.calibration.choice.minPercentile = ifGiven(minPercentile);
  options.calibration.choice.maxPercentile = ifGiven(maxPercentile);
  options.calibration.choice.averageBatch = averageBatch;
  options.calibration.choice.averageWeight = averageWeight;
  options.minSqnr = minSqnr;
  options.errorRatio = ifGiven(errorRatio);
  return options;
}

FailureOr<QuantizeResult>
QuantizeFlags::run(ModuleOp model, ArrayRef<std::string> inputShapes,
                   std::map<std::string, std::string> &files) const {
  MLIRContext *context = model.getContext();
  FailureOr<func::FuncOp> main = getMainFunction(model);
  if (failed(main))
    return failure();
  QuantizeOptions options = getOptions();
  options.work = getWorkOptions(threads, inputShapes);
  size_t inputs = main->getNumArguments();
  if (ioTypes.size() == 1) {
    options.ioType = ioTypes.front();
  } else if (ioTypes.size() == inputs + main->getNumResults()) {
    options.inputTypes.assign(ioTypes.begin(), ioTypes.begin() + inputs);
    options.outputTypes.assign(ioTypes.begin() + inputs, ioTypes.end());
  } else if (!ioTypes.empty()) {
    return report(context, "--io-type needs one type, or one for each of " +
                               Twine(inputs + main->getNumResults()) +
                               " inputs and outputs");
  }

  FailureOr<QuantizeResult> result = quantizeModel(
      model, data.isGiven() ? OpenSamples(data) : nullptr, options);
  if (failed(result))
    return failure();
  if (!saveConfig.empty()) {
    llvm::raw_string_ostream os(files[saveConfig]);
    result->config.print(os);
  }
  if (!saveStatistics.empty()) {
    llvm::raw_string_ostream os(files[saveStatistics]);
    result->statistics.print(os);
  }
  if (reportPath.empty())
    return result;
  if (!result->comparison)
    return report(context, "--report needs a float model and --calib");
  if (failed(timeLayers(*result->comparison, model, inputShapes)))
    return failure();
  llvm::raw_string_ostream os(files[reportPath]);
  result->comparison->printHtml(os, "Quantization error");
  return result;
}

LogicalResult qopt::writeAll(MLIRContext *context,
                             const std::map<std::string, std::string> &files) {
  SmallVector<OutputFile> outputs;
  for (const auto &[path, contents] : files)
    outputs.push_back({path, contents});
  return report(context, writeFiles(outputs));
}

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
    std::map<std::string, std::string> files;
    bool isEdit =
        !requantize.empty() || !forced.empty() || !copied.empty() || fake;
    FailureOr<QuantizeResult> result = QuantizeResult();
    if (!isEdit || flags.isRequested())
      result = flags.run(*model, inputShapes, files);
    if (failed(result) ||
        failed(editModel(*model, {requantize, forced, copied, fake})))
      return failure();
    FailureOr<std::string> bytes = serializeModel(*model, format);
    if (failed(bytes))
      return failure();
    files[output] = std::move(*bytes);

    uint64_t before = 0;
    (void)llvm::sys::fs::file_size(path, before);
    if (failed(writeAll(context, files)))
      return failure();
    raw_ostream &os = output == "-" ? llvm::errs() : llvm::outs();
    result->printSummary(os);
    os << llvm::formatv("Size: {0:N} -> {1:N} bytes\n", before,
                        files[output].size());
    return success();
  }

  ModelArgument path{*this};
  QuantizeFlags flags{*this};
  cl::opt<std::string> output{
      "o", cl::sub(*this), cl::Required, cl::value_desc("file"),
      cl::desc("The result: .tflite, .circle or .mlir")};
  cl::list<std::string> inputShapes{
      "input-shape", cl::sub(*this), cl::value_desc("name=1x224x224x3"),
      cl::desc("The shape of a dynamic input in the samples")};
  cl::opt<std::string> requantize{
      "requantize", cl::sub(*this), cl::value_desc("type"),
      cl::desc("Turn int8 into uint8, or uint8 into int8")};
  cl::list<std::string> forced{"force-qparam", cl::sub(*this),
                               cl::value_desc("name=scale:zero_point"),
                               cl::desc("Overwrite a tensor's qparam")};
  cl::list<std::string> copied{"copy-qparam", cl::sub(*this),
                               cl::value_desc("target=source"),
                               cl::desc("Give a tensor another's qparam")};
  cl::opt<bool> fake{"fake-quantize", cl::sub(*this),
                     cl::desc("Write a float model that rounds alike")};
};
} // namespace

static QuantizeCommand command;
