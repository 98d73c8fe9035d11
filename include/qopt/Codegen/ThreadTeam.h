//===- ThreadTeam.h - A parallel-for for compiled models --------*- C++ -*-===//

#ifndef QOPT_CODEGEN_THREADTEAM_H
#define QOPT_CODEGEN_THREADTEAM_H

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

namespace mlir::qopt {

/// Threads that share the loops of one running model. A layer takes
/// microseconds, so they spin for a while before they sleep. In the child of a
/// `fork`, a team starts new threads once it needs them.
class ThreadTeam {
public:
  using Task = void (*)(void *closure, size_t begin, size_t end);

  static constexpr unsigned kMaxSize = 256;

  /// `requested` counts the calling thread, which takes part.
  explicit ThreadTeam(unsigned requested);
  ~ThreadTeam();

  /// The parallel-for of the C interface; `team` is a `ThreadTeam`.
  static void parallelFor(void *team, Task task, void *closure, size_t count);

private:
  void start();
  void work(unsigned member);
  void runShare(unsigned member) const;

  unsigned size;
  Task task = nullptr;
  void *closure = nullptr;
  size_t count = 0;
  std::atomic<unsigned> round = 0;
  alignas(64) std::atomic<unsigned> pending = 0;
  std::unique_ptr<std::vector<std::thread>> workers;
  /// How many forks had led to the process that started the workers.
  unsigned generation = 0;
};

} // namespace mlir::qopt

#endif // QOPT_CODEGEN_THREADTEAM_H
