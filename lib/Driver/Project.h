//===- Project.h - A model as a library for build systems -------*- C++ -*-===//

#ifndef QOPT_LIB_DRIVER_PROJECT_H
#define QOPT_LIB_DRIVER_PROJECT_H

#include "qopt/Codegen/Compile.h"

namespace mlir::qopt {

/// A folder that CMake, Zephyr, Arduino and PlatformIO each take as a library.
/// Paths count from that folder.
struct Project {
  /// Where the static library goes, and the header without its extension.
  std::string library, stem;
  /// The paths and the contents of the build systems' files.
  std::vector<std::pair<std::string, std::string>> glue;
};

Project createProject(const CompiledModel &model);

} // namespace mlir::qopt

#endif // QOPT_LIB_DRIVER_PROJECT_H
