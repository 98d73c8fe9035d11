//===- ArenaLayout.h - Pack buffers into an arena ---------------*- C++ -*-===//

#ifndef QOPT_CODEGEN_ARENALAYOUT_H
#define QOPT_CODEGEN_ARENALAYOUT_H

#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace mlir::qopt {

/// A buffer that is live from step `first` to step `last`, both included.
struct LiveBuffer {
  int64_t bytes;
  unsigned first;
  unsigned last;
};

struct ArenaLayout {
  /// The offset of each buffer, a multiple of `kBufferAlignment`.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places `buffers` so that no two overlap while both are live.
ArenaLayout layOutArena(llvm::ArrayRef<LiveBuffer> buffers);

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_ARENALAYOUT_H
