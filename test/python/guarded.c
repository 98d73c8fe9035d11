// Runs a model on the inputs in standard input and prints its outputs, twice:
// with every buffer right after an inaccessible page, and right before one.

#include "net.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { kPage = 4096, kGuard = 1 << 20, kStack = 16384 };

static const size_t kInputBytes[] = {
#include "input_sizes.inc"
    0};
static const size_t kOutputBytes[] = {
#include "output_sizes.inc"
    0};

struct Run {
  const void *inputs[NET_INPUT_COUNT + 1];
  void *outputs[NET_OUTPUT_COUNT + 1];
  void *arena;
  int status;
};

static struct Run runs[2];

static void *allocate(size_t bytes, int atEnd, const void *readOnly) {
  size_t span = (bytes + kPage - 1) / kPage * kPage;
  char *pages = (char *)mmap(NULL, span + 2 * kGuard, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
                kGuard;
  char *buffer = atEnd ? pages + span - bytes : pages;
  mprotect(pages, span, PROT_READ | PROT_WRITE);
  memset(pages, 0xc3, span);
  if (readOnly) {
    memcpy(buffer, readOnly, bytes);
    mprotect(pages, span, PROT_READ);
  }
  return buffer;
}

static void runBoth(void) {
  for (struct Run *run = runs; run != runs + 2; ++run)
    run->status =
        net_init(run->arena) || net_run(run->inputs, run->outputs, run->arena);
}

int main(void) {
  for (int i = 0; i < NET_INPUT_COUNT; ++i) {
    void *data = malloc(kInputBytes[i] + 1);
    if (fread(data, 1, kInputBytes[i], stdin) != kInputBytes[i])
      return 2;
    for (int atEnd = 0; atEnd < 2; ++atEnd)
      runs[atEnd].inputs[i] = allocate(kInputBytes[i], atEnd, data);
  }
  for (int atEnd = 0; atEnd < 2; ++atEnd) {
    for (int i = 0; i < NET_OUTPUT_COUNT; ++i)
      runs[atEnd].outputs[i] = allocate(kOutputBytes[i], atEnd, NULL);
    runs[atEnd].arena = allocate((NET_ARENA_BYTES + 63) / 64 * 64, atEnd, NULL);
  }

  ucontext_t caller, model;
  getcontext(&model);
  model.uc_stack.ss_sp = allocate(kStack, 0, NULL);
  model.uc_stack.ss_size = kStack;
  model.uc_link = &caller;
  makecontext(&model, runBoth, 0);
  swapcontext(&caller, &model);

  for (int i = 0; i < NET_OUTPUT_COUNT; ++i) {
    if (memcmp(runs[0].outputs[i], runs[1].outputs[i], kOutputBytes[i]) != 0)
      return 3;
    fwrite(runs[0].outputs[i], 1, kOutputBytes[i], stdout);
  }
  return runs[0].status || runs[1].status;
}
