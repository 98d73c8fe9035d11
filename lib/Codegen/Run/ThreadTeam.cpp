//===- ThreadTeam.cpp - A parallel-for for compiled models ----------------===//

#include "qopt/Codegen/ThreadTeam.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <pthread.h>

using mlir::qopt::ThreadTeam;

/// The number of forks that have led to this process.
static unsigned forks = 0;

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
  static std::once_flag once;
  std::call_once(once, pthread_atfork, nullptr, nullptr, [] { ++forks; });
  start();
}

// The threads of a parent can be neither joined nor detached, so their handles
// are abandoned.
void ThreadTeam::start() {
  std::ignore = workers.release();
  workers = std::make_unique<std::vector<std::thread>>();
  generation = forks;
  round = 0;
  for (unsigned member = 1; member < size; ++member)
    workers->emplace_back(&ThreadTeam::work, this, member);
}

ThreadTeam::~ThreadTeam() {
  if (generation != forks) {
    std::ignore = workers.release();
    return;
  }
  task = nullptr;
  ++round;
  round.notify_all();
  for (std::thread &worker : *workers)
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
  if (self.generation != forks)
    self.start();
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
