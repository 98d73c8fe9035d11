//===- Metrics.h - The usual measures of error ------------------*- C++ -*-===//

#ifndef QOPT_ACCURACY_METRICS_H
#define QOPT_ACCURACY_METRICS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

#include <optional>
#include <string>

namespace mlir::qopt {

/// Sums from which the measures of error follow.
struct ErrorSums {
  /// Adds one sample of a tensor. Elements whose reference is NaN or stands for
  /// infinity are left out.
  void add(ArrayRef<float> reference, ArrayRef<float> actual);
  void merge(const ErrorSums &other);

  /// The textbook's ratio of signal to noise in dB, which a constant offset in
  /// the signal flatters.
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

/// Sums for one output.
struct OutputSums {
  /// Adds one sample of real values, in rows of `width` scores.
  void addScores(ArrayRef<float> reference, ArrayRef<float> actual,
                 size_t width, int64_t label);
  /// Adds one sample of decisions. Real ones agree within a few percent.
  void addDecisions(ArrayRef<float> reference, ArrayRef<float> actual,
                    bool areReal, int64_t label);
  void merge(const OutputSums &other);

  ErrorSums error;
  double rows = 0, top1 = 0, top5 = 0;
  double labelled = 0, referenceRight = 0, right = 0;
};

struct OutputComparison {
  /// Returns the least of the two figures below, if there is any.
  std::optional<double> getWorstSqnr() const {
    return worstFieldSqnr ? worstFieldSqnr : judgedSqnr;
  }

  std::string name;
  /// The judge's figures in dB, for the whole and, if there are several fields,
  /// for the worst. Those of a decision are of the values that decide it.
  std::optional<double> judgedSqnr, worstFieldSqnr;
  ErrorSums error;
  bool isDecided = false;
  /// The length of a row of scores.
  int64_t width = 1;
  /// The share of rows with the same largest entry, and with the reference's
  /// largest among the five largest. For a decision, that of equal elements.
  double top1Agreement = 0, top5Agreement = 0;
  /// With labels, the top-1 accuracy of each model.
  std::optional<double> referenceAccuracy, accuracy;
};

} // namespace mlir::qopt

#endif // QOPT_ACCURACY_METRICS_H
