//===- OptionReader.h - Values from options as text -------------*- C++ -*-===//

#ifndef QOPT_LIB_DRIVER_OPTIONREADER_H
#define QOPT_LIB_DRIVER_OPTIONREADER_H

#include "qopt/Driver/NamedOptions.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::qopt {

/// Hands out the values of options, and keeps the first that is wrong. It also
/// notes what it was asked for, so reading an option is what declares it.
class OptionReader {
public:
  explicit OptionReader(ArrayRef<NamedOption> options = {})
      : options(options) {}

  /// Sets the `OptionSpec::group` of the options that are read next.
  void startGroup(StringRef name) { group = name; }

  /// Returns whether the option was given.
  template <typename T>
  bool read(OptionSpec spec, T &value) {
    return readEach(spec, [&](StringRef text) { return parse(text, value); });
  }

  /// A vector takes each occurrence.
  template <typename T>
  bool read(OptionSpec spec, std::vector<T> &values) {
    spec.repeats = true;
    return readEach(spec, [&](StringRef text) { return parse(text, values); });
  }

  /// Reads a list whose entries may also be joined by commas.
  template <typename T>
  bool readList(const OptionSpec &spec, std::vector<T> &values) {
    return readEach(spec, [&](StringRef text) {
      return llvm::all_of(llvm::split(text, ','), [&](StringRef entry) {
        return parse(entry, values);
      });
    });
  }

  /// The value's name lists the members of the enum in order, as in "a|b".
  template <typename Enum>
  bool readEnum(const OptionSpec &spec, Enum &value) {
    auto cases = llvm::to_vector(llvm::split(spec.valueName, '|'));
    return readEach(spec, [&](StringRef text) {
      const StringRef *found = llvm::find(cases, text);
      if (found != cases.end())
        value = static_cast<Enum>(found - cases.begin());
      return found != cases.end();
    });
  }

  template <typename Enum>
  void readEnum(const OptionSpec &spec, std::optional<Enum> &value) {
    if (Enum given{}; readEnum(spec, given))
      value = given;
  }

  /// Reports a wrong value, or an option that nothing has read.
  LogicalResult finish(MLIRContext *context) const;

  const std::vector<OptionSpec> &getSpecs() const { return specs; }

private:
  bool readEach(const OptionSpec &spec, function_ref<bool(StringRef)> accept);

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
    return !text.empty() && llvm::to_float(text, value);
  }
  template <typename T>
  static bool parse(StringRef text, std::optional<T> &value) {
    return parse(text, value.emplace());
  }
  template <typename T>
  static bool parse(StringRef text, std::vector<T> &values) {
    return parse(text, values.emplace_back());
  }

  ArrayRef<NamedOption> options;
  std::vector<OptionSpec> specs;
  StringRef group;
  std::string problem;
};

} // namespace mlir::qopt

#endif // QOPT_LIB_DRIVER_OPTIONREADER_H
