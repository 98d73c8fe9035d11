//===- Fields.h - The kinds of values in a model's outputs ------*- C++ -*-===//

#ifndef QOPT_LIB_ACCURACY_FIELDS_H
#define QOPT_LIB_ACCURACY_FIELDS_H

#include "qopt/Calibration/Stepper.h"

namespace mlir::qopt {

/// Sums over the elements of each field.
struct FieldErrors {
  std::vector<double> signal, noise;
  /// The absolute error of all outputs together.
  double absolute = 0;

  void merge(const FieldErrors &other);
  /// Returns the least SQNR of the fields that have any signal.
  double getWorstSqnr() const;
  double getMeanSqnr() const;
};

/// Splits the real-valued outputs into fields that are each judged on their
/// own, since a detector's boxes would hide its ruined scores. A field is a
/// whole output, an operand of the joins that form it, or a column of a table.
class Fields {
public:
  explicit Fields(const Stepper &stepper);

  size_t size() const { return outputOfField.size(); }
  size_t getOutput(size_t field) const { return outputOfField[field]; }
  FieldErrors createErrors() const;

  /// Adds one sample of the function's result number `output`.
  void add(FieldErrors &errors, size_t output, ArrayRef<float> reference,
           ArrayRef<float> actual) const;
  /// Adds all outputs of two runs of the float function.
  void add(FieldErrors &errors, const Stepper &stepper, const Frame &reference,
           const Frame &actual) const;

private:
  struct Output {
    /// The numbers of its fields: the whole, the columns, the parts.
    size_t whole = 0, firstColumn = 0, firstPart = 0;
    size_t columns = 0;
    /// For each element; empty unless the output has several parts.
    std::vector<uint8_t> parts;
  };

  std::vector<Output> outputs;
  std::vector<size_t> outputOfField;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_ACCURACY_FIELDS_H
