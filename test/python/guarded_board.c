// What guarded.c does, on a Cortex-M board. The inputs are in the file `in`.
// The outputs go to the file `out`, and the bytes of stack that the model took
// to the file `stack`.
//
// INPUTS is the number of inputs, and BYTES lists the sizes of the arena, of
// each input and of each output.

#include "../../examples/cortex-m/board.c"

int net_init(void *arena);
int net_run(void *const *inputs, void *const *outputs, void *arena);

#define CCR ((volatile uint32_t *)0xe000ed14)
#define MPU ((volatile struct Mpu *)0xe000ed90)

struct Mpu {
  uint32_t type, control, region, base, limit;
};

static const size_t bytes[] = {BYTES};
enum { kCount = sizeof bytes / sizeof *bytes, kPage = 4096, kStack = 16384 };
enum { kOpen = 1, kWrite = 5, kRead = 6, kReadBinary = 1, kWriteBinary = 5 };
extern char heap[];

static int openFile(const char *name, size_t length, int mode) {
  return semihost(kOpen, (size_t[]){(size_t)name, mode, length});
}

static void transfer(int operation, int file, void *data, size_t size) {
  if (semihost(operation, (size_t[]){file, (size_t)data, size}))
    stop(3);
}

static void setRegion(int region, char *begin, char *end) {
  MPU->region = region;
  MPU->base = (uint32_t)begin;
  MPU->limit = ((uint32_t)end - 32) | 1;
}

// Returns how far below the stack pointer the model wrote.
static size_t runModel(void **buffers) {
  volatile char *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int depth = 1; depth <= kStack; ++depth)
    top[-depth] = 0x6b;
  if (net_init(*buffers) ||
      net_run(buffers + 1, buffers + 1 + INPUTS, *buffers))
    stop(4);
  int depth = kStack;
  while (depth && top[-depth] == 0x6b)
    --depth;
  return depth;
}

int main(void) {
#ifndef __ARM_FEATURE_UNALIGNED
  *CCR |= 1 << 3;
#endif
  // An access faults where two regions overlap. The first covers the heap, and
  // the others take turns to guard the buffers.
  int guards = (MPU->type >> 8 & 0xff) - 1;
  void *buffers[kCount];
  size_t stack = 0;
  for (int turn = 0; turn / 2 * guards < kCount; ++turn) {
    int in = openFile("in", 2, kReadBinary), atEnd = turn % 2;
    char *next = heap + kPage;
    MPU->control = 0;
    for (int region = 1; region <= guards; ++region)
      setRegion(region, heap, heap + kPage);
    for (int i = 0; i < kCount; ++i) {
      size_t size = i ? bytes[i] : (bytes[i] + 63) / 64 * 64;
      size_t span = (size + kPage - 1) / kPage * kPage;
      memset(next, atEnd ? 0x5a : 0xc3, span);
      buffers[i] = atEnd ? next + span - size : next;
      if (0 < i && i <= INPUTS)
        transfer(kRead, in, buffers[i], size);
      char *guard = atEnd ? next + span : next - kPage;
      if (i / guards == turn / 2)
        setRegion(1 + i % guards, guard, guard + kPage);
      next += span + kPage;
    }
    setRegion(0, heap, next);
    MPU->control = 5; // On, with the default map for all else.
    size_t used = runModel(buffers);
    stack = used > stack ? used : stack;
  }

  int out = openFile("out", 3, kWriteBinary);
  for (int i = 1 + INPUTS; i < kCount; ++i)
    transfer(kWrite, out, buffers[i], bytes[i]);
  transfer(kWrite, openFile("stack", 5, kWriteBinary), &stack, sizeof stack);
  return stack == kStack;
}
