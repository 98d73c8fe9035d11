//===- Command.h - The subcommands of qopt ----------------------*- C++ -*-===//

#ifndef QOPT_TOOLS_QOPT_COMMAND_H
#define QOPT_TOOLS_QOPT_COMMAND_H

#include "qopt/Codegen/Options.h"
#include "qopt/Conversion/Passes.h"
#include "qopt/Driver/Driver.h"

#include "llvm/Support/CommandLine.h"

namespace mlir::qopt {
namespace cl = llvm::cl;

/// A subcommand. Each is a static object, with its flags as members.
class Command : public cl::SubCommand {
public:
  Command(StringRef name, StringRef description);
  virtual ~Command() = default;

  /// Returns the command that the parsed command line names, or null.
  static Command *getSelected();

  virtual LogicalResult run(MLIRContext *context) = 0;
};

/// The flags of every command that compiles.
class CompileFlags {
public:
  explicit CompileFlags(cl::SubCommand &command) : in(command) {}

  CompileOptions get() const;

private:
  cl::sub in;
  cl::opt<std::string> triple{
      "target", in, cl::value_desc("triple"),
      cl::desc("LLVM target triple (default: this machine)")};
  cl::opt<std::string> cpu{"cpu", in, cl::value_desc("name"),
                           cl::desc("LLVM CPU name, or 'native'")};
  cl::list<std::string> features{
      "features", in, cl::value_desc("list"),
      cl::desc("Features to add or remove, such as +i8mm,-sve")};
  cl::opt<Optimize> optimize{
      "optimize", in, cl::desc("What to make small"), cl::init(Optimize::Speed),
      cl::values(clEnumValN(Optimize::Speed, "speed", "The time (default)"),
                 clEnumValN(Optimize::Memory, "memory", "The arena"))};
  cl::opt<Runtime> match{
      "match", in,
      cl::desc("Whose reference kernels to equal where they differ"),
      cl::init(Runtime::TFLite),
      cl::values(
          clEnumValN(Runtime::TFLite, "tflite", "TensorFlow 2.19 (default)"),
          clEnumValN(Runtime::LiteRT, "litert", "Current LiteRT"),
          clEnumValN(Runtime::Micro, "micro", "TensorFlow Lite Micro"))};
  cl::list<std::string> inputShapes{
      "input-shape", in, cl::value_desc("name=1x224x224x3"),
      cl::desc("Fix the shape of an input; a dynamic batch is otherwise 1")};
  cl::opt<std::string> name{
      "name", in, cl::init(CompileOptions().name), cl::value_desc("prefix"),
      cl::desc("Prefix of the C symbols (default: model)")};
  cl::opt<bool> reference{"reference", in,
                          cl::desc("Emit plain loops, without optimization")};
  cl::opt<bool> keepChannels{
      "keep-channels", in,
      cl::desc("Compute even the channels that are constant or never read")};
};

/// The positional argument that names a model.
struct ModelArgument : cl::opt<std::string> {
  explicit ModelArgument(cl::SubCommand &command, StringRef label = "<model>")
      : opt(cl::Positional, cl::Required, cl::sub(command), cl::desc(label)) {}
};

/// The flag `--threads` of the commands that run a model.
struct ThreadsFlag : cl::opt<unsigned> {
  explicit ThreadsFlag(cl::SubCommand &command)
      : opt("threads", cl::sub(command), cl::init(1), cl::value_desc("count"),
            cl::desc("Threads that share each layer (default: 1)")) {}
};

} // namespace mlir::qopt

#endif // QOPT_TOOLS_QOPT_COMMAND_H
