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

CompileOptions CompileFlags::get() const {
  CompileOptions options;
  options.target = {triple, cpu, llvm::join(features, ",")};
  options.optimize = optimize;
  options.match = match;
  options.name = name;
  options.reference = reference;
  options.pruneChannels = !keepChannels;
  options.inputShapes.assign(inputShapes.begin(), inputShapes.end());
  return options;
}
