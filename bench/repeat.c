//===- repeat.c - Run a compiled model a given number of times ------------===//
//
// The program that emucost measures. Generated code takes the same path for any
// data, so the inputs stay zero. INPUT_SIZES and OUTPUT_SIZES list the bytes,
// and TOTAL_SIZE is their sum.
//
//===----------------------------------------------------------------------===//

#include "net.h"

#include <stddef.h>

static _Alignas(64) char arena[NET_ARENA_BYTES + 1];
static _Alignas(
    16) char tensors[TOTAL_SIZE + 16 * (NET_INPUT_COUNT + NET_OUTPUT_COUNT)];

static int repeat(const char *count) {
  static const size_t sizes[] = {INPUT_SIZES, OUTPUT_SIZES};
  void *buffers[NET_INPUT_COUNT + NET_OUTPUT_COUNT];
  for (size_t i = 0, offset = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    buffers[i] = tensors + offset;
    offset += (sizes[i] + 15) & ~15;
  }
  int runs = 0;
  while (*count)
    runs = 10 * runs + *count++ - '0';
  int status = net_init(arena);
  for (; runs > 0 && !status; --runs)
    status =
        net_run((const void *const *)buffers, buffers + NET_INPUT_COUNT, arena);
  return status;
}

#if __STDC_HOSTED__
int main(int argc, char **argv) { return argc != 2 || repeat(argv[1]); }
#else
#include "../examples/cortex-m/board.c"

int main(void) {
  enum { COMMAND_LINE = 0x15 };
  static char line[16];
  return semihost(COMMAND_LINE, (size_t[]){(size_t)line, sizeof line}) ||
         repeat(line);
}
#endif
