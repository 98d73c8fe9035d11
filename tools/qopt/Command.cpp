//===- Command.cpp - The subcommands of qopt ------------------------------===//

#include "Command.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qopt;

static SmallVector<Command *> &getCommands() {
  static SmallVector<Command *> commands;
  return commands;
}

Command::Command(StringRef name, StringRef description)
    : SubCommand(name, description) {
  getCommands().push_back(this);
}

Command *Command::getSelected() {
  auto *found = llvm::find_if(getCommands(),
                              [](Command *command) { return bool(*command); });
  return found == getCommands().end() ? nullptr : *found;
}

static cl::OptionCategory &getCategory(StringRef group) {
  static llvm::StringMap<cl::OptionCategory> categories;
  return categories.try_emplace(group, group).first->second;
}

DriverFlags::DriverFlags(cl::SubCommand &command,
                         std::initializer_list<std::vector<OptionSpec>> lists) {
  for (ArrayRef<OptionSpec> specs : lists)
    for (const OptionSpec &spec : specs) {
      if (spec.isSwitch())
        switches.try_emplace(spec.name, spec.name, cl::sub(command),
                             cl::desc(spec.help),
                             cl::cat(getCategory(spec.group)));
      else
        values.try_emplace(spec.name, spec.name, cl::sub(command),
                           cl::value_desc(spec.valueName), cl::desc(spec.help),
                           cl::cat(getCategory(spec.group)));
    }
}

std::vector<NamedOption> DriverFlags::get(ArrayRef<OptionSpec> specs) const {
  std::vector<NamedOption> options;
  for (const OptionSpec &spec : specs) {
    if (!spec.isSwitch())
      for (const std::string &value : values.at(spec.name))
        options.push_back({spec.name.str(), value});
    else if (switches.at(spec.name))
      options.push_back({spec.name.str(), "true"});
  }
  return options;
}

FailureOr<CompileOptions>
DriverFlags::getCompileOptions(MLIRContext *context) const {
  FailureOr<CompileRequest> request =
      parseCompileOptions(context, get(listCompileOptions()));
  if (failed(request))
    return failure();
  return request->options;
}

void TextStream::write_impl(const char *data, size_t size) {
  for (StringRef rest(data, size); !rest.empty();) {
    StringRef plain = rest.take_until(
        [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7f; });
    os << plain;
    llvm::printEscapedString(rest.substr(plain.size(), 1), os);
    rest = rest.substr(plain.size() + 1);
  }
}

Progress qopt::getTerminalProgress() {
  if (!llvm::errs().is_displayed())
    return nullptr;
  return [](StringRef stage, size_t done, size_t total) {
    // Erase the line, and leave the cursor where later text will cover it.
    llvm::errs() << "\033[K";
    if (done < total)
      llvm::errs() << stage << ": " << done << " of " << total << "\r";
    return true;
  };
}
