//===- NamedOptions.cpp - The Driver, with options as text ----------------===//

#include "qopt/Driver/NamedOptions.h"

#include "qopt/Conversion/Passes.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Quantizer/Transforms.h"
#include "qopt/Support/Output.h"

#include "mlir/Bytecode/BytecodeWriter.h"

#include <set>

using namespace mlir;
using namespace mlir::qopt;

//===----------------------------------------------------------------------===//
// Reading options
//===----------------------------------------------------------------------===//

static bool parse(StringRef text, std::string &value) {
  value = text;
  return true;
}
static bool parse(StringRef text, bool &value) {
  value = text == "true";
  return value || text == "false";
}
template <std::integral T>
static bool parse(StringRef text, T &value) {
  return llvm::to_integer(text, value, 10);
}
template <std::floating_point T>
static bool parse(StringRef text, T &value) {
  return llvm::to_float(text, value);
}
template <typename T>
static bool parse(StringRef text, std::optional<T> &value) {
  return parse(text, value.emplace());
}
template <typename T>
static bool parse(StringRef text, std::vector<T> &values) {
  return parse(text, values.emplace_back());
}

namespace {
/// Hands out the values of options, and keeps the first that is wrong.
class OptionReader {
public:
  explicit OptionReader(ArrayRef<NamedOption> options) : options(options) {}

  /// Returns whether the option was given.
  template <typename T>
  bool read(StringRef name, T &value) {
    return readEach(name, [&](StringRef text) { return parse(text, value); });
  }
  /// Reads a list whose entries may also be joined by commas.
  template <typename T>
  bool readList(StringRef name, std::vector<T> &values) {
    return readEach(name, [&](StringRef text) {
      return llvm::all_of(llvm::split(text, ','), [&](StringRef entry) {
        return parse(entry, values);
      });
    });
  }
  /// `cases` names the members of the enum in order.
  template <typename Enum>
  void readEnum(StringRef name, Enum &value, ArrayRef<StringRef> cases) {
    readEach(name, [&](StringRef text) {
      value = static_cast<Enum>(llvm::find(cases, text) - cases.begin());
      return llvm::is_contained(cases, text);
    });
  }

  /// Reports a wrong value, or an option that nothing has read.
  LogicalResult finish(MLIRContext *context) const {
    for (const NamedOption &option : options)
      if (!known.contains(option.name))
        return report(context, "there is no option '" + option.name +
                                   "'; there are " + llvm::join(known, ", "));
    if (wrong)
      return report(context, "'" + wrong->value +
                                 "' is not a value of the option '" +
                                 wrong->name + "'");
    return success();
  }

private:
  bool readEach(StringRef name, function_ref<bool(StringRef)> accept) {
    known.insert(name);
    bool isGiven = false;
    for (const NamedOption &option : options) {
      isGiven |= option.name == name;
      if (option.name == name && !accept(option.value) && !wrong)
        wrong = &option;
    }
    return isGiven;
  }

  ArrayRef<NamedOption> options;
  std::set<StringRef> known;
  const NamedOption *wrong = nullptr;
};

/// Samples that options name by their path.
struct SamplePath {
  SamplePath(OptionReader &reader, StringRef name) {
    reader.read(name, path);
    reader.read("image-size", images.size);
    std::vector<float> mean, deviation;
    if (reader.readList("image-mean", mean))
      images.mean.assign(mean.begin(), mean.end());
    if (reader.readList("image-std", deviation))
      images.deviation.assign(deviation.begin(), deviation.end());
  }
  auto operator()(ArrayRef<TensorSpec> inputs) const {
    return openSamples(path, inputs, images);
  }
  OpenSamples orElse(OpenSamples open) const {
    return path.empty() ? open : OpenSamples(*this);
  }

  std::string path;
  ImageOptions images;
};
} // namespace

static WorkOptions readWork(OptionReader &reader, Progress progress) {
  WorkOptions work;
  reader.read("threads", work.threads);
  reader.read("input-shape", work.inputShapes);
  work.progress = std::move(progress);
  return work;
}

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

FailureOr<CompileRequest>
qopt::parseCompileOptions(MLIRContext *context, ArrayRef<NamedOption> named) {
  OptionReader reader(named);
  CompileRequest request;
  CompileOptions &options = request.options;
  std::vector<std::string> features;
  bool keepsChannels = false;
  reader.read("target", options.target.triple);
  reader.read("cpu", options.target.cpu);
  reader.read("features", features);
  reader.readEnum("optimize", options.optimize, {"speed", "memory"});
  reader.readEnum("match", options.match, {"tflite", "litert", "micro"});
  reader.read("input-shape", options.inputShapes);
  reader.read("name", options.name);
  reader.read("reference", options.reference);
  reader.read("keep-channels", keepsChannels);
  reader.read("threads", request.threads);
  reader.read("self-test", request.selfTest);
  options.target.features = llvm::join(features, ",");
  options.pruneChannels = !keepsChannels;
  if (failed(reader.finish(context)))
    return failure();
  return request;
}

//===----------------------------------------------------------------------===//
// Quantizing and comparing
//===----------------------------------------------------------------------===//

/// Returns whether the options ask for quantization by themselves.
static bool readQuantizeOptions(OptionReader &reader,
                                QuantizeOptions &options) {
  reader.read("method", options.method);
  reader.read("granularity", options.granularity);
  reader.read("config", options.config);
  reader.readList("input-type", options.inputTypes);
  reader.readList("output-type", options.outputTypes);
  reader.read("tf-style-maxpool", options.tfStyleMaxPool);
  reader.read("keep-ranges", options.keepRanges);
  reader.read("explain", options.explain);
  reader.read("min-sqnr", options.minSqnr);
  reader.read("error-ratio", options.errorRatio);
  reader.read("calibration", options.calibration.method);
  RangeChoice &choice = options.calibration.choice;
  reader.read("min-percentile", choice.minPercentile);
  reader.read("max-percentile", choice.maxPercentile);
  reader.read("moving-avg-batch", choice.averageBatch);
  reader.read("moving-avg-const", choice.averageWeight);
  return llvm::is_contained(
      {reader.read("scheme", options.scheme),
       reader.read("weights-only", options.weightsOnly),
       reader.read("range", options.ranges),
       reader.read("static-ranges", options.staticRanges),
       reader.read("load-statistics", options.calibration.loadPaths)},
      true);
}

static LogicalResult setIOTypes(ModuleOp model, ArrayRef<std::string> types,
                                QuantizeOptions &options) {
  FailureOr<func::FuncOp> main = getMainFunction(model);
  if (failed(main) || types.empty())
    return main;
  if (types.size() == 1) {
    options.ioType = types.front();
    return success();
  }
  size_t inputs = main->getNumArguments(), all = inputs + main->getNumResults();
  if (types.size() != all)
    return report(model.getContext(),
                  "io-type needs one type, or one for each of " + Twine(all) +
                      " inputs and outputs");
  options.inputTypes = types.take_front(inputs);
  options.outputTypes = types.drop_front(inputs);
  return success();
}

/// Returns whether any edit is asked for.
static bool readEdits(OptionReader &reader, ModelEdits &edits) {
  return llvm::is_contained({reader.read("requantize", edits.requantize),
                             reader.read("force-qparam", edits.forcedQParams),
                             reader.read("copy-qparam", edits.copiedQParams),
                             reader.read("fake-quantize", edits.fakeQuantize)},
                            true);
}

namespace {
/// Files that are written together, once all else has succeeded.
class SideFiles {
public:
  /// Does nothing if `path` is empty.
  void add(const std::string &path, function_ref<void(raw_ostream &)> print) {
    if (path.empty())
      return;
    llvm::raw_string_ostream os(texts[path]);
    print(os);
  }

  LogicalResult addReport(const std::string &path,
                          std::optional<Comparison> &comparison, ModuleOp model,
                          const WorkOptions &work) {
    if (path.empty())
      return success();
    if (!comparison)
      return report(model.getContext(),
                    "a report needs a float model and samples");
    if (failed(timeLayers(*comparison, model, work.inputShapes)))
      return failure();
    add(path, [&](raw_ostream &os) {
      comparison->printHtml(os, "Quantization error");
    });
    return success();
  }

  LogicalResult write(MLIRContext *context) const {
    SmallVector<OutputFile> files;
    for (const auto &[path, text] : texts)
      files.push_back({path, text});
    return report(context, writeFiles(files));
  }

private:
  std::map<std::string, std::string> texts;
};
} // namespace

FailureOr<QuantizeResult> qopt::quantizeWithOptions(ModuleOp model,
                                                    OpenSamples open,
                                                    ArrayRef<NamedOption> named,
                                                    Progress progress) {
  OptionReader reader(named);
  QuantizeOptions options;
  bool isRequested = readQuantizeOptions(reader, options);
  options.work = readWork(reader, std::move(progress));
  SamplePath samples(reader, "calib");
  ModelEdits edits;
  bool hasEdits = readEdits(reader, edits);
  std::vector<std::string> ioTypes;
  std::string configPath, statisticsPath, reportPath;
  reader.readList("io-type", ioTypes);
  reader.read("save-config", configPath);
  reader.read("report", reportPath);
  options.calibration.recordsEverything =
      reader.read("save-statistics", statisticsPath);
  if (failed(reader.finish(model.getContext())) ||
      failed(setIOTypes(model, ioTypes, options)))
    return failure();

  FailureOr<QuantizeResult> result = QuantizeResult();
  if (isRequested || samples.orElse(open) || !hasEdits)
    result = quantizeModel(model, samples.orElse(open), options);
  SideFiles files;
  if (failed(result) ||
      failed(files.addReport(reportPath, result->comparison, model,
                             options.work)) ||
      failed(editModel(model, edits)))
    return failure();
  files.add(configPath, [&](raw_ostream &os) { result->config.print(os); });
  files.add(statisticsPath,
            [&](raw_ostream &os) { result->statistics.print(os); });
  if (failed(files.write(model.getContext())))
    return failure();
  return result;
}

FailureOr<Comparison>
qopt::compareWithOptions(ModuleOp reference, ModuleOp actual, OpenSamples open,
                         ArrayRef<NamedOption> named, ArrayRef<int64_t> labels,
                         Progress progress) {
  MLIRContext *context = reference.getContext();
  OptionReader reader(named);
  ComparisonOptions options;
  options.work = readWork(reader, std::move(progress));
  options.labels = labels;
  SamplePath samples(reader, "data");
  std::string reportPath;
  reader.read("report", reportPath);
  if (failed(reader.finish(context)))
    return failure();
  if (!samples.orElse(open))
    return report(context, "a comparison needs samples");

  // Types and attributes belong to one context.
  OwningOpRef<ModuleOp> copy;
  if (actual.getContext() != context) {
    std::string bytes;
    llvm::raw_string_ostream os(bytes);
    if (failed(writeBytecodeToFile(actual, os)) ||
        !(copy = parseModel(context, {bytes, "the second model"})))
      return failure();
    actual = *copy;
  }

  std::optional<Comparison> comparison =
      compareModels(reference, actual, samples.orElse(open), options);
  SideFiles files;
  if (!comparison ||
      failed(files.addReport(reportPath, comparison, actual, options.work)) ||
      failed(files.write(context)))
    return failure();
  return std::move(*comparison);
}
