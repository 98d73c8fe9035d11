//===- QuantizePass.cpp - The default flow as a pass ----------------------===//

#include "qopt/Codegen/Passes.h"
#include "qopt/Driver/NamedOptions.h"
#include "qopt/Driver/Passes.h"

#include <list>

namespace mlir::qopt {
#define GEN_PASS_DEF_QUANTIZEPASS
#include "qopt/Driver/Passes.h.inc"
} // namespace mlir::qopt

using namespace mlir;
using namespace mlir::qopt;

namespace {

class QuantizePass : public qopt::impl::QuantizePassBase<QuantizePass> {
public:
  QuantizePass() { declareFlags(); }
  QuantizePass(const QuantizePass &other) : Base(other) { declareFlags(); }
  explicit QuantizePass(QuantizePassOptions options)
      : Base(std::move(options)) {
    declareFlags();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<QOptDialect>();
    registerCodegenDialects(registry);
  }

  void runOnOperation() override {
    if (failed(quantizeWithOptions(getOperation(), nullptr, getFlags())))
      signalPassFailure();
  }

private:
  void declareFlags();
  std::vector<NamedOption> getFlags() const;

  // An option registers its address with the pass.
  std::list<Option<bool>> switches;
  std::list<Option<std::string>> values;
  std::list<ListOption<std::string>> lists;
};

} // namespace

void QuantizePass::declareFlags() {
  for (const OptionSpec &spec : listQuantizeOptions()) {
    llvm::cl::desc help(spec.help);
    if (spec.isSwitch())
      switches.emplace_back(*this, spec.name, help);
    else if (spec.repeats)
      lists.emplace_back(*this, spec.name, help);
    else
      values.emplace_back(*this, spec.name, help);
  }
}

std::vector<NamedOption> QuantizePass::getFlags() const {
  // No summary is printed, so nothing would show the time.
  std::vector<NamedOption> flags{{"no-timing", "true"}};
  if (!data.empty())
    flags.push_back({"calib", data});
  for (const Option<bool> &each : switches)
    if (each)
      flags.push_back({each.ArgStr.str(), "true"});
  for (const Option<std::string> &each : values)
    if (!each.empty())
      flags.push_back({each.ArgStr.str(), each});
  for (const ListOption<std::string> &each : lists)
    for (const std::string &entry : each)
      flags.push_back({each.ArgStr.str(), entry});
  return flags;
}
