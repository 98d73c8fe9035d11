// Draws a pair of trousers, which are class 1, and asks the model what they
// are.

#include "classifier.h"

#include <stdio.h>

static _Alignas(64) char arena[CLASSIFIER_ARENA_BYTES];

int main(void) {
  float image[28][28] = {0}, scores[10];
  for (int y = 0; y < 28; ++y)
    for (int x = 9; x < 19; ++x)
      image[y][x] = y < 8 || x < 13 || x > 14 ? 200 : 0;

  const void *inputs[] = {image};
  void *outputs[] = {scores};
  if (classifier_init(arena) || classifier_run(inputs, outputs, arena))
    return 1;

  int best = 0;
  for (int i = 1; i < 10; ++i)
    if (scores[i] > scores[best])
      best = i;
  printf("class %d\n", best);
  return 0;
}
