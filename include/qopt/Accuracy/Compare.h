//===- Compare.h - The error between two models -----------------*- C++ -*-===//

#ifndef QOPT_ACCURACY_COMPARE_H
#define QOPT_ACCURACY_COMPARE_H

#include "qopt/Calibration/Workbench.h"
#include "qopt/Numerics/Interval.h"

#include "llvm/Support/JSON.h"

namespace mlir::qopt {

/// Sums from which the measures of error follow.
struct ErrorSums {
  /// Adds one sample of a tensor. Elements whose reference is NaN or stands for
  /// infinity are left out.
  void add(ArrayRef<float> reference, ArrayRef<float> actual);
  void merge(const ErrorSums &other);

  /// The ratio of signal to noise in dB, from -200 to 200.
  double getSqnr() const;
  double getMae() const { return absolute / std::max(count, 1.0); }
  double getMse() const { return noise / std::max(count, 1.0); }
  double getMape() const { return relative / std::max(nonzeros, 1.0); }
  /// The largest error over the reference's range, averaged over samples.
  double getPeir() const { return peakRatios / std::max(samples, 1.0); }
  double getCosine() const;

  double signal = 0, noise = 0, absolute = 0, relative = 0;
  double product = 0, actualPower = 0, peakRatios = 0;
  double count = 0, nonzeros = 0, samples = 0;
};

/// Returns `signal` over `noise` in dB, from -200 to 200.
double toDecibels(double signal, double noise);

struct OutputComparison {
  std::string name;
  ErrorSums error;
  /// The SQNR of the worst field, if the output holds several kinds of values.
  std::optional<double> worstFieldSqnr;
  /// The share of rows with the same largest entry, and with the reference's
  /// largest among the five largest.
  double top1Agreement = 0, top5Agreement = 0;
  /// With labels, the top-1 accuracy of each model.
  std::optional<double> referenceAccuracy, accuracy;
};

struct LayerComparison {
  std::string name, op, type;
  int64_t macs = 0;
  ErrorSums accumulated;
  /// The error of the layer on the reference's inputs, if they could be found.
  std::optional<ErrorSums> own;
  /// The range of the reference's values, and their shares in equal parts of
  /// it.
  Interval range;
  std::vector<double> histogram;
  /// What the layer's type can hold, if it is quantized.
  std::optional<Interval> covered;
  double clippedShare = 0;
  std::optional<double> seconds;
};

struct Comparison {
  size_t samples = 0;
  std::vector<OutputComparison> outputs;
  /// In the order in which the second model computes them.
  std::vector<LayerComparison> layers;
  /// The second model's multiply-accumulates, by type.
  std::map<std::string, int64_t> macs;

  /// Returns the layers that add the most error, worst first.
  std::vector<const LayerComparison *> getWorstLayers(size_t count) const;

  void printOutputs(raw_ostream &os) const;
  void printLayers(raw_ostream &os) const;
  llvm::json::Value toJson() const;
  /// Writes a page that needs no other file.
  void printHtml(raw_ostream &os, StringRef title) const;
};

struct CompareOptions {
  /// The numbers of the samples for the outputs, and how many of those samples
  /// also serve the layers.
  std::vector<size_t> samples;
  size_t layerSamples = 0;
  /// The class of each sample of the workbench; negative if it has none.
  std::vector<int64_t> labels;
};

/// Runs both models, whose tensors are paired by name. `bench` must have been
/// created for a model with the inputs of `reference`.
FailureOr<Comparison> compareFunctions(Workbench &bench, func::FuncOp reference,
                                       func::FuncOp actual,
                                       const CompareOptions &options);

} // namespace mlir::qopt

#endif // QOPT_ACCURACY_COMPARE_H
