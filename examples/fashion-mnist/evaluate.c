// Classifies the test images with the float model and with the int8 one.
// usage: evaluate TEST_FILE FLOAT_OBJECT_BYTES INT8_OBJECT_BYTES

#include "float32.h"
#include "int8.h"

#include <stdio.h>
#include <time.h>

enum { kPixels = INT8_INPUT0_ELEMENTS, kClasses = INT8_OUTPUT0_ELEMENTS };
enum { kMaxImages = 1000, kRounds = 20 };

static unsigned char labels[kMaxImages];
static float images[kMaxImages][kPixels];
static int count;

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

// The quantized model also takes and gives floats, so one loop serves both.
static int countCorrect(int (*run)(const void *const *, void *const *, void *),
                        void *arena) {
  int correct = 0;
  for (int i = 0; i < count; ++i) {
    float scores[kClasses];
    run((const void *[]){images[i]}, (void *[]){scores}, arena);
    int best = 0;
    for (int label = 1; label < kClasses; ++label)
      if (scores[label] > scores[best])
        best = label;
    correct += best == labels[i];
  }
  return correct;
}

static void evaluate(const char *name, const char *objectBytes, int arenaBytes,
                     int (*run)(const void *const *, void *const *, void *),
                     void *arena) {
  int correct = 0;
  double best = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    double start = now();
    correct = countCorrect(run, arena);
    double seconds = now() - start;
    best = seconds < best ? seconds : best;
  }
  printf("%-8s %7.1f%% %13s %12d %9.1f\n", name, 100.0 * correct / count,
         objectBytes, arenaBytes, 1e6 * best / count);
}

int main(int argc, char **argv) {
  FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
  if (!file)
    return 1;
  unsigned char record[1 + kPixels];
  for (; count < kMaxImages && fread(record, sizeof record, 1, file); ++count) {
    labels[count] = record[0];
    for (int i = 0; i < kPixels; ++i)
      images[count][i] = record[1 + i];
  }

  static _Alignas(64) char floatArena[FLOAT32_ARENA_BYTES];
  static _Alignas(64) char int8Arena[INT8_ARENA_BYTES];
  if (count == 0 || float32_init(floatArena) || int8_init(int8Arena))
    return 1;
  puts("model    accuracy  object bytes  arena bytes  us/image");
  evaluate("float32", argv[2], FLOAT32_ARENA_BYTES, float32_run, floatArena);
  evaluate("int8", argv[3], INT8_ARENA_BYTES, int8_run, int8Arena);
  return 0;
}
