//===- Quantize.cpp - Quantize a model, and compare two -------------------===//

#include "qopt/Driver/Quantize.h"

#include "qopt/Accuracy/Improve.h"
#include "qopt/Driver/Compile.h"
#include "qopt/Driver/Driver.h"
#include "qopt/Quantizer/Transforms.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qopt;
using llvm::formatv;

/// How many samples the summary's outputs and layers are measured on.
static constexpr size_t kSummarySamples = 32, kSummaryLayerSamples = 4;
/// A layer whose own SQNR is below this has lost most of its values.
static constexpr double kRuinedLayer = 10;
/// Sixteen bits can spare one for values that calibration did not see.
static constexpr double kWideHeadroom = 2;

/// TensorFlow names a fused op by all of its parts; the first identifies it.
static std::string shorten(StringRef name) {
  return name.contains(';') ? (name.split(';').first + ";...").str()
                            : name.str();
}

namespace {

class Quantizer {
public:
  Quantizer(ModuleOp model, const QuantizeOptions &options, Pipeline pipeline)
      : model(model), context(model.getContext()), options(options),
        pipeline(std::move(pipeline)), scheme(this->pipeline.getScheme()) {}

  FailureOr<QuantizeResult> run(OpenSamples open);

private:
  LogicalResult checkOptions(bool hasSamples);
  void skipOtherSignatures();
  LogicalResult improve(func::FuncOp calibrated);
  LogicalResult fallBackToMinMax(func::FuncOp calibrated);
  LogicalResult measure(ModuleOp original);
  void warnOfLoss() const;

  ModuleOp model;
  MLIRContext *context;
  const QuantizeOptions &options;
  Pipeline pipeline;
  Scheme &scheme;
  func::FuncOp main;
  bool isBest = false, choosesRanges = false;
  WideningGoal goal;
  std::optional<Workbench> bench;
  QuantizeResult result;
};

} // namespace

LogicalResult Quantizer::checkOptions(bool hasSamples) {
  if (!llvm::is_contained({"", "best", "minmax"}, options.method))
    return report(context, "unknown method '" + options.method +
                               "'; expected best or minmax");
  if (!std::isfinite(options.minSqnr))
    return report(context, "the least SQNR must be a finite number");
  if (options.errorRatio &&
      (!(*options.errorRatio >= 0 && *options.errorRatio <= 1) ||
       scheme.precision == Precision::Int16))
    return report(context, "an error ratio must be from 0 to 1, and needs a "
                           "scheme of 8 bits");
  if (!hasSamples && (options.method == "best" || options.errorRatio) &&
      options.weightsOnly.empty())
    return report(context, "accuracy cannot be recovered without samples");
  isBest = hasSamples && options.weightsOnly.empty() &&
           (options.method.empty() ? scheme.recoversAccuracy
                                   : options.method == "best");
  // The user's own way of choosing ranges is not second-guessed.
  choosesRanges =
      isBest && options.calibration.method.empty() && options.ranges.empty();
  return success();
}

/// The samples are those of the main signature.
void Quantizer::skipOtherSignatures() {
  llvm::erase_if(pipeline.getFunctions(), [&](func::FuncOp function) {
    if (function == main || options.staticRanges)
      return false;
    emitWarning(UnknownLoc::get(context))
        << "the signature '" << getSignatureName(function)
        << "' has no samples, so it stays in float";
    return true;
  });
}

LogicalResult Quantizer::fallBackToMinMax(func::FuncOp calibrated) {
  emitWarning(UnknownLoc::get(context))
      << "the scheme " << scheme.name << " loses too much of this model for "
      << "any recovery, so it gets plain min/max";
  OwningOpRef<func::FuncOp> copy = calibrated.clone();
  main.getBody().takeBody(copy->getBody());
  main->setAttrs(calibrated->getAttrDictionary());
  isBest = false;
  scheme.wideHeadroom = 1;
  return pipeline.plan();
}

LogicalResult Quantizer::improve(func::FuncOp calibrated) {
  if (choosesRanges && failed(equalizeChannels(main, *bench, scheme)))
    return failure();
  if (isBest && scheme.needsKernels && scheme.ioType == "float" &&
      failed(widenBoundaries(main, *bench, scheme, goal)))
    return failure();
  if (isBest && !scheme.isProtective && !options.errorRatio) {
    FailureOr<bool> isLost = isBeyondRecovery(main, *bench, scheme);
    if (failed(isLost) || *isLost)
      return failed(isLost) ? failure() : fallBackToMinMax(calibrated);
  }
  if (choosesRanges && failed(clipRanges(main, *bench, scheme)))
    return failure();
  if (!options.errorRatio && !(isBest && scheme.isProtective))
    return isBest ? recoverWeights(main, *bench, scheme) : success();
  FailureOr<double> slowdown = widenLayers(main, *bench, scheme, goal);
  result.slowdown = slowdown.value_or(1);
  return slowdown;
}

LogicalResult Quantizer::measure(ModuleOp original) {
  func::FuncOp reference = *getMainFunction(original);
  FailureOr<Comparison> comparison = compareFunctions(
      *bench, reference, main,
      {isBest ? thinOut(getHeldOutSamples(*bench), kSummarySamples)
              : bench->pickSamples(kSummarySamples),
       kSummaryLayerSamples,
       {}});
  if (failed(comparison))
    return failure();
  result.comparison = std::move(*comparison);
  warnOfLoss();
  return success();
}

void Quantizer::warnOfLoss() const {
  Location nowhere = UnknownLoc::get(context);
  for (const OutputComparison &output : result.comparison->outputs) {
    double sqnr = std::min(output.error.getSqnr(),
                           output.worstFieldSqnr.value_or(toDecibels(1, 0)));
    if (sqnr >= options.minSqnr)
      continue;
    InFlightDiagnostic warning = emitWarning(nowhere);
    warning << formatv("{0}the output '{1}' keeps only {2:f1} dB",
                       sqnr < output.error.getSqnr() ? "a field of " : "",
                       output.name, sqnr);
    if (!isBest || !scheme.isProtective)
      warning
          << "; the scheme 'auto' with the method 'best' would widen layers";
    for (const LayerComparison *layer : result.comparison->getWorstLayers(3))
      if (layer->own->getSqnr() < kRuinedLayer)
        warning.attachNote()
            << formatv("'{0}' alone keeps {1:f1} dB", shorten(layer->name),
                       layer->own->getSqnr());
  }
}

FailureOr<QuantizeResult> Quantizer::run(OpenSamples open) {
  FailureOr<func::FuncOp> first = getMainFunction(model);
  if (failed(first) || failed(checkOptions(bool(open))))
    return failure();
  main = *first;
  if (!llvm::is_contained(pipeline.getFunctions(), main)) {
    emitWarning(UnknownLoc::get(context),
                "the model is already quantized, and stays as it is");
    return std::move(result);
  }
  bool calibrates = options.weightsOnly.empty() &&
                    (open || !options.calibration.loadPaths.empty());
  if (calibrates)
    skipOtherSignatures();
  if (failed(pipeline.prepare()))
    return failure();
  if (open) {
    FailureOr<Workbench> created = Workbench::create(main, open, options.work);
    if (failed(created))
      return failure();
    bench = std::move(*created);
    if (choosesRanges && scheme.isProtective &&
        !options.calibration.recordsEverything)
      addFaintProbes(main, *bench);
  }

  if (calibrates) {
    FailureOr<Statistics> statistics =
        calibrate(main, bench ? &*bench : nullptr, scheme, options.calibration);
    if (failed(statistics))
      return failure();
    if (options.calibration.recordsEverything)
      result.statistics = std::move(*statistics);
  }
  OwningOpRef<ModuleOp> original = model.clone();
  if (isBest) {
    trimRanges(main, scheme);
    if (options.ranges.empty())
      scheme.wideHeadroom = kWideHeadroom;
  }
  goal = {options.minSqnr, options.errorRatio, isBest, {}};
  for (Operation &op : main.getOps())
    if (op.hasAttr(kPrecisionAttr))
      goal.fixedOps.insert(&op);
  if (failed(pipeline.plan()) ||
      (calibrates && bench && failed(improve(*getMainFunction(*original)))))
    return failure();

  result.config = LayerConfig::collect(main, scheme);
  if (failed(pipeline.finish()) ||
      (bench && options.measures && failed(measure(*original))))
    return failure();
  return std::move(result);
}

FailureOr<QuantizeResult> qopt::quantizeModel(ModuleOp model, OpenSamples open,
                                              const QuantizeOptions &options) {
  model.getContext()->loadDialect<QOptDialect>();
  FailureOr<Pipeline> pipeline = Pipeline::create(model, options);
  if (failed(pipeline))
    return failure();
  return Quantizer(model, options, std::move(*pipeline)).run(open);
}

void QuantizeResult::printSummary(raw_ostream &os) const {
  constexpr size_t kListed = 5;
  if (comparison) {
    os << "Error on " << comparison->samples << " calibration samples:\n";
    comparison->printOutputs(os);
    auto worst = comparison->getWorstLayers(kListed);
    if (!worst.empty())
      os << "Layers that add the most error:\n";
    for (const LayerComparison *layer : worst)
      os << formatv("{0,8:f1} dB  {1} {2}  {3}\n", layer->own->getSqnr(),
                    layer->type, layer->op, shorten(layer->name));
  }

  auto wider = llvm::filter_to_vector(
      config.alternatives.empty() ? LayerConfig::Layers()
                                  : config.alternatives[0],
      [&](const LayerConfig::Layer &layer) {
        return layer.precision != config.defaultPrecision;
      });
  if (!wider.empty()) {
    os << "Ops not in " << stringify(*config.defaultPrecision) << ": "
       << wider.size();
    if (slowdown > 1)
      os << formatv(", for an estimated {0:P0} more time", slowdown - 1);
    os << "\n";
    for (const LayerConfig::Layer &layer :
         ArrayRef(wider).take_front(2 * kListed))
      os << formatv("{0,11}  {1}\n", stringify(layer.precision),
                    shorten(layer.name));
    if (wider.size() > 2 * kListed)
      os << "             and " << wider.size() - 2 * kListed << " more\n";
  }

  if (!comparison || comparison->macs.empty())
    return;
  double total = llvm::sum_of(llvm::make_second_range(comparison->macs));
  os << "MACs: ";
  llvm::interleaveComma(comparison->macs, os, [&](const auto &entry) {
    os << formatv("{0:P1} {1}", entry.second / total, entry.first);
  });
  os << "\n";
}

FailureOr<Comparison> qopt::compareModels(ModuleOp reference, ModuleOp actual,
                                          OpenSamples open,
                                          const ComparisonOptions &options) {
  FailureOr<func::FuncOp> first = getMainFunction(reference);
  FailureOr<func::FuncOp> second = getMainFunction(actual);
  if (failed(first) || failed(second))
    return failure();
  FailureOr<Workbench> bench = Workbench::create(*first, open, options.work);
  if (failed(bench))
    return failure();
  size_t count = bench->getNumSamples();
  if (!options.labels.empty() && options.labels.size() != count)
    return report(reference.getContext(),
                  "got " + Twine(options.labels.size()) + " labels for " +
                      Twine(count) + " samples");
  return compareFunctions(
      *bench, *first, *second,
      {bench->pickSamples(count), options.layerSamples, options.labels});
}

LogicalResult qopt::timeLayers(Comparison &comparison, ModuleOp model,
                               ArrayRef<std::string> inputShapes) {
  CompileOptions options;
  options.inputShapes = inputShapes;
  FailureOr<Benchmark> benchmark =
      benchmarkModel(model, options, {.seconds = 0.2});
  if (failed(benchmark))
    return failure();
  llvm::StringMap<double> seconds;
  for (const Benchmark::Layer &layer : benchmark->layers) {
    StringRef name = layer.name;
    name.consume_back(kEqualizedSuffix);
    seconds[name] += layer.best;
  }
  for (LayerComparison &layer : comparison.layers)
    if (seconds.contains(layer.name))
      layer.seconds = seconds.at(layer.name);
  return success();
}

LogicalResult qopt::editModel(ModuleOp model, const ModelEdits &edits) {
  if (!edits.requantize.empty()) {
    FailureOr<Precision> target =
        report(model.getContext(), parsePrecision(edits.requantize));
    if (failed(target) || failed(requantizeModel(model, *target)))
      return failure();
  }
  if (failed(forceQParams(model, edits.forcedQParams, edits.copiedQParams)))
    return failure();
  for (auto function : model.getOps<func::FuncOp>())
    if (edits.fakeQuantize && function.isPublic())
      fakeQuantizeModel(function);
  return success();
}
