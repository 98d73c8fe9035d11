//===- repeat.c - Run a compiled model a given number of times ------------===//
//
// The program that emucost measures. Generated code takes the same path for any
// data, so the inputs stay zero. INPUT_SIZES and OUTPUT_SIZES list the bytes.
//
//===----------------------------------------------------------------------===//

#include "net.h"

#include <stdlib.h>

static _Alignas(64) char arena[NET_ARENA_BYTES + 1];

int main(int argc, char **argv) {
  const size_t inputSizes[] = {INPUT_SIZES}, outputSizes[] = {OUTPUT_SIZES};
  const void *inputs[NET_INPUT_COUNT];
  void *outputs[NET_OUTPUT_COUNT];
  for (int i = 0; i < NET_INPUT_COUNT; ++i)
    inputs[i] = calloc(inputSizes[i], 1);
  for (int i = 0; i < NET_OUTPUT_COUNT; ++i)
    outputs[i] = malloc(outputSizes[i]);
  if (argc != 2 || net_init(arena))
    return 1;
  for (int runs = atoi(argv[1]); runs > 0; --runs)
    if (net_run(inputs, outputs, arena))
      return 1;
  return 0;
}
