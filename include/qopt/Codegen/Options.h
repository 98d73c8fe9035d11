//===- Options.h - How a model is compiled ----------------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_OPTIONS_H
#define QOPT_CODEGEN_OPTIONS_H

#include <string>
#include <vector>

namespace mlir::qopt {

/// A processor, by LLVM's names. With every field empty it is the host.
struct TargetOptions {
  std::string triple;
  /// A CPU of the triple's architecture, or `native`.
  std::string cpu;
  /// Changes to the CPU's features, such as `+i8mm,-sve`.
  std::string features;
};

enum class Runtime;

enum class Optimize { Speed, Memory };

struct CompileOptions {
  TargetOptions target;
  Optimize optimize = Optimize::Speed;
  /// Whose reference kernels to equal; TFLite's by default.
  Runtime match{};
  /// Entries such as `image=1x224x224x3`. A dynamic batch is otherwise 1.
  std::vector<std::string> inputShapes;
  /// The prefix of the C symbols.
  std::string name = "model";
  /// Emit plain scalar loops, against which optimized code is compared.
  bool reference = false;
  /// Remove the channels that are provably constant or never read.
  bool pruneChannels = true;
  /// Mark the end of each layer, for `Executable::profile`.
  bool profile = false;
};

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_OPTIONS_H
