//===- ThreadTeam.cpp - A parallel-for for compiled models ----------------===//

#include "qopt/Codegen/ThreadTeam.h"

#include <algorithm>
#include <chrono>

using mlir::qopt::ThreadTeam;

/// Returns the value of `counter` once it is no longer `old`.
static unsigned awaitChange(const std::atomic<unsigned> &counter,
                            unsigned old) {
  using Clock = std::chrono::steady_clock;
  auto deadline = Clock::now() + std::chrono::microseconds(300);
  while (counter == old)
    if (Clock::now() > deadline)
      counter.wait(old);
  return counter;
}

ThreadTeam::ThreadTeam(unsigned requested)
    : size(std::clamp(requested, 1u, kMaxSize)) {
  for (unsigned member = 1; member < size; ++member)
    workers.emplace_back(&ThreadTeam::work, this, member);
}

ThreadTeam::~ThreadTeam() {
  task = nullptr;
  ++round;
  round.notify_all();
  for (std::thread &worker : workers)
    worker.join();
}

/// Equal, fixed shares let each thread find the last layer's rows in its cache.
void ThreadTeam::runShare(unsigned member) const {
  size_t begin = count * member / size, end = count * (member + 1) / size;
  if (begin < end)
    task(closure, begin, end);
}

void ThreadTeam::work(unsigned member) {
  for (unsigned seen = 0; seen = awaitChange(round, seen), task;) {
    runShare(member);
    --pending;
    pending.notify_one();
  }
}

void ThreadTeam::parallelFor(void *team, Task task, void *closure,
                             size_t count) {
  auto &self = *static_cast<ThreadTeam *>(team);
  self.task = task;
  self.closure = closure;
  self.count = count;
  unsigned left = self.pending = self.size - 1;
  ++self.round;
  self.round.notify_all();
  self.runShare(0);
  while (left != 0)
    left = awaitChange(self.pending, left);
}
