//===- Inspect.h - Summarize a model ----------------------------*- C++ -*-===//

#ifndef QOPT_DRIVER_INSPECT_H
#define QOPT_DRIVER_INSPECT_H

#include "qopt/Codegen/Compile.h"

#include <map>

namespace mlir::qopt {

struct Inspection {
  struct OpGroup {
    int64_t count = 0;
    int64_t multiplyAdds = 0;
  };

  /// As the model declares them, so a dynamic extent is negative.
  std::vector<Signature> signatures;
  /// By the op's name, without constants.
  std::map<std::string, OpGroup> ops;
  int64_t constantBytes = 0;
  int64_t arenaBytes = 0;
  int64_t stateBytes = 0;
  /// The inputs and outputs of the signature that has the largest.
  int64_t tensorBytes = 0;
  std::optional<Footprint> footprint;
  /// Why the model cannot be compiled, in which case it has no arena.
  std::vector<std::string> obstacles;
};

/// Summarizes `model`. That it cannot be compiled is a finding, not a failure.
FailureOr<Inspection> inspectModel(ModuleOp model,
                                   const CompileOptions &options);

} // namespace mlir::qopt

#endif // QOPT_DRIVER_INSPECT_H
