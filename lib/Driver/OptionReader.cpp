//===- OptionReader.cpp - Values from options as text ---------------------===//

#include "OptionReader.h"

#include "qopt/Driver/Driver.h"

#include <set>

using namespace mlir;
using namespace mlir::qopt;

bool OptionReader::readEach(const OptionSpec &spec,
                            function_ref<bool(StringRef)> accept) {
  specs.emplace_back(spec).group = group;
  bool isGiven = false;
  for (const NamedOption &option : options) {
    if (option.name != spec.name)
      continue;
    isGiven = true;
    if (!accept(option.value) && problem.empty())
      problem = llvm::formatv("'{0}' is not a value of the option '{1}=<{2}>'",
                              option.value, spec.name,
                              spec.isSwitch() ? "true|false" : spec.valueName);
  }
  return isGiven;
}

LogicalResult OptionReader::finish(MLIRContext *context) const {
  std::set<StringRef> known;
  for (const OptionSpec &spec : specs)
    known.insert(spec.name);
  for (const NamedOption &option : options)
    if (!known.contains(option.name))
      return report(context, "there is no option '" + option.name +
                                 "'; there are " + llvm::join(known, ", "));
  return problem.empty() ? success() : report(context, problem);
}
