//===- Registration.h - Register everything that qopt defines ---*- C++ -*-===//

#ifndef QOPT_REGISTRATION_H
#define QOPT_REGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace qopt {

/// Adds qopt's dialects, the upstream dialects that it lowers to, and their
/// external models.
void registerAllDialects(DialectRegistry &registry);

/// Makes every pass and pipeline available by name.
void registerAllPasses();

} // namespace qopt
} // namespace mlir

#endif // QOPT_REGISTRATION_H
