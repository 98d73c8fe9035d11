//===- Emulator.h - Run foreign code under QEMU -----------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_EMULATOR_H
#define QOPT_CODEGEN_EMULATOR_H

#include "qopt/Codegen/Compile.h"

namespace mlir::qopt {

/// Runs `samples` in order through a signature of `model`, which keeps its
/// state between them, and fills `outputs`: one array for each output, whose
/// first axis counts the samples. A RISC-V `vectorBits` of 0 is the least
/// length that the code allows.
llvm::Error emulate(const CompiledModel &model, size_t signature,
                    const SampleSource &samples, ArrayRef<Array> outputs,
                    unsigned vectorBits = 0);

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_EMULATOR_H
