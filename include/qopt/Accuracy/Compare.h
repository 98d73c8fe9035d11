//===- Compare.h - The error between two models -----------------*- C++ -*-===//

#ifndef QOPT_ACCURACY_COMPARE_H
#define QOPT_ACCURACY_COMPARE_H

#include "qopt/Accuracy/Judge.h"
#include "qopt/Numerics/Interval.h"

#include "llvm/Support/JSON.h"

namespace mlir::qopt {

struct LayerComparison {
  /// Returns the SQNR of one of the two errors, against what varies.
  double getSqnr(const ErrorSums &error) const {
    return toDecibels(error.signal * varyingShare, error.noise);
  }

  std::string name, op, type;
  int64_t macs = 0;
  ErrorSums accumulated;
  /// The error of the layer on the reference's inputs, if they could be found.
  std::optional<ErrorSums> own;
  /// The share of the reference's power that differs between samples.
  double varyingShare = 1;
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
  /// The shapes that the samples were run at.
  std::vector<std::string> inputShapes;
  std::vector<OutputComparison> outputs;
  /// In the order in which the second model computes them.
  std::vector<LayerComparison> layers;
  /// The multiply-accumulates of all the second model's signatures, by type.
  std::map<std::string, int64_t> macs;
  /// Whether a loop whose length depends on the data was counted only once.
  bool hasOpenLoop = false;

  /// Returns the layers that add the most error, worst first.
  std::vector<const LayerComparison *> getWorstLayers(size_t count) const;

  /// Without `isFull` the textbook's measures are left out.
  void printOutputs(raw_ostream &os, bool isFull = true) const;
  void printLayers(raw_ostream &os) const;
  llvm::json::Value toJson() const;
  /// Writes a page that needs no other file.
  void printHtml(raw_ostream &os, StringRef title) const;
};

struct CompareOptions {
  /// The numbers of the samples that single layers are measured on.
  std::vector<size_t> layerSamples;
  /// The class of each sample of the workbench; negative if it has none.
  std::vector<int64_t> labels;
};

/// Compares `actual` with the judge's reference. Tensors are paired by name.
FailureOr<Comparison> compareFunctions(const Judge &judge, func::FuncOp actual,
                                       const CompareOptions &options);

} // namespace mlir::qopt

#endif // QOPT_ACCURACY_COMPARE_H
