//===- Quantize.h - The flags of commands that read samples -----*- C++ -*-===//

#ifndef QOPT_TOOLS_QOPT_QUANTIZE_H
#define QOPT_TOOLS_QOPT_QUANTIZE_H

#include "Command.h"

#include "qopt/Driver/Quantize.h"
#include "qopt/Format/Samples.h"
#include "qopt/Support/Output.h"

namespace mlir::qopt {

/// The flags that name samples, and say how images become values.
class DataFlags {
public:
  DataFlags(cl::SubCommand &command, StringRef name);

  bool isGiven() const { return !path.empty(); }
  llvm::Expected<std::unique_ptr<SampleSource>>
  operator()(ArrayRef<TensorSpec> inputs) const;

private:
  cl::sub in;
  cl::opt<std::string> path;
  cl::list<float> mean{
      "image-mean", in, cl::CommaSeparated, cl::value_desc("list"),
      cl::desc("Subtract this from each pixel, or each channel")};
  cl::list<float> deviation{"image-std", in, cl::CommaSeparated,
                            cl::value_desc("list"),
                            cl::desc("Then divide by this")};
  cl::opt<unsigned> size{
      "image-size", in, cl::value_desc("pixels"),
      cl::desc("Scale the shorter side to this and cut out the middle "
               "(default: stretch the whole image)")};
};

/// Returns options under which long work shows its progress on a terminal.
WorkOptions getWorkOptions(unsigned threads, ArrayRef<std::string> inputShapes);

/// The flags of every command that quantizes.
class QuantizeFlags {
public:
  explicit QuantizeFlags(cl::SubCommand &command)
      : data(command, "calib"), in(command) {}

  /// Returns whether the command line asks for quantization.
  bool isRequested() const;

  /// Quantizes `model`. The text of each file that the flags ask for goes into
  /// `files`, by its path.
  FailureOr<QuantizeResult>
  run(ModuleOp model, ArrayRef<std::string> inputShapes,
      std::map<std::string, std::string> &files) const;

private:
  using Text = cl::opt<std::string>;
  using List = cl::list<std::string>;

  QuantizeOptions getOptions() const;

  DataFlags data;
  cl::sub in;
  Text scheme{"scheme", in, cl::init("auto"), cl::value_desc("name"),
              cl::desc("auto (default), int8, int16x8, uint8, one-uint8, "
                       "one-int16, armnn-u8, armnn-s8 or armnn-s16")};
  Text method{
      "method", in, cl::value_desc("name"),
      cl::desc("best (recover accuracy) or minmax; the scheme's by default")};
  Text calibration{"calibration", in, cl::value_desc("name"),
                   cl::desc("minmax, percentile, sample-percentile, "
                            "moving-average, mse or entropy")};
  cl::opt<double> minPercentile{
      "min-percentile", in, cl::value_desc("percent"),
      cl::desc("Default: 0.01 of values, 1 of samples")};
  cl::opt<double> maxPercentile{
      "max-percentile", in, cl::value_desc("percent"),
      cl::desc("Default: 99.99 of values, 99 of samples")};
  cl::opt<int> averageBatch{
      "moving-avg-batch", in, cl::init(16),
      cl::desc("Samples in each step of the average (16)")};
  cl::opt<double> averageWeight{"moving-avg-const", in, cl::init(0.1),
                                cl::desc("The weight of each step (0.1)")};
  Text granularity{"granularity", in, cl::value_desc("name"),
                   cl::desc("channel or layer; the scheme's by default")};
  List ioTypes{"io-type", in, cl::CommaSeparated, cl::value_desc("list"),
               cl::desc("float, quantized or a type; one for all, or one for "
                        "each input and then each output")};
  List inputTypes{"input-type", in, cl::CommaSeparated, cl::value_desc("list"),
                  cl::desc("Likewise for the inputs alone")};
  List outputTypes{"output-type", in, cl::CommaSeparated,
                   cl::value_desc("list"),
                   cl::desc("Likewise for the outputs alone")};
  Text config{"config", in, cl::value_desc("file"),
              cl::desc("JSON file of types for single layers")};
  Text saveConfig{"save-config", in, cl::value_desc("file"),
                  cl::desc("Write the chosen types as such a file")};
  Text weightsOnly{"weights-only", in, cl::value_desc("type"),
                   cl::desc("Quantize only the weights: int8, int4 or int16")};
  cl::opt<double> minSqnr{"min-sqnr", in, cl::init(20), cl::value_desc("dB"),
                          cl::desc("What 'auto' keeps at every output (20)")};
  cl::opt<double> errorRatio{
      "error-ratio", in, cl::value_desc("ratio"),
      cl::desc("Widen until the error is this far from int16's to 8 bits'")};
  List ranges{"range", in, cl::value_desc("name=min:max"),
              cl::desc("Set the range of an input or a layer")};
  cl::opt<bool> staticRanges{
      "static-ranges", in,
      cl::desc("Assume Arm NN's fixed ranges, without data")};
  List loadStatistics{"load-statistics", in, cl::value_desc("file"),
                      cl::desc("Merge in the statistics of an earlier run")};
  Text saveStatistics{"save-statistics", in, cl::value_desc("file"),
                      cl::desc("Write what calibration recorded")};
  cl::opt<bool> tfStyleMaxPool{
      "tf-style-maxpool", in,
      cl::desc("Let a max pool keep its input's qparam")};
  cl::opt<bool> keepRanges{"keep-ranges", in,
                           cl::desc("Leave the recorded ranges in the model")};
  cl::opt<bool> explain{"explain", in,
                        cl::desc("Say why each tensor has its qparam")};
  Text reportPath{"report", in, cl::value_desc("file.html"),
                  cl::desc("Write a page that shows the error of each layer")};
  cl::opt<unsigned> threads{
      "threads", in, cl::value_desc("count"),
      cl::desc("Samples to run at once (default: all cores)")};
};

/// Writes all of `files` or none.
LogicalResult writeAll(MLIRContext *context,
                       const std::map<std::string, std::string> &files);

} // namespace mlir::qopt

#endif // QOPT_TOOLS_QOPT_QUANTIZE_H
