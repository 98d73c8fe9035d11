// All that a compiled model and its self-test need on a Cortex-M with a
// debugger attached: start-up, semihosting and the memory functions.

#include <stddef.h>
#include <stdint.h>

#define CPACR ((volatile uint32_t *)0xe000ed88)

enum { WRITE_TEXT = 0x04, CLOCK = 0x10, EXIT = 0x20, APPLICATION = 0x20026 };

static uint32_t semihost(uint32_t operation, const void *argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void stop(uint32_t status) {
  semihost(EXIT, (uint32_t[]){APPLICATION, status});
}

static void fault(void) { stop(2); }

int main(void);

void reset(void) {
  *CPACR |= 0xf << 20; // Turns on the float unit and Helium.
  __asm__ volatile("dsb\nisb" ::: "memory");
  stop(main());
}

extern char stack_top[];

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

void net_test_print(const char *text) { semihost(WRITE_TEXT, text); }

// The debugger's clock counts hundredths of a second.
uint32_t net_test_microseconds(void) { return semihost(CLOCK, NULL) * 10000; }

void *memset(void *to, int value, size_t size) {
  while (size--)
    ((char *)to)[size] = (char)value;
  return to;
}

void *memcpy(void *to, const void *from, size_t size) {
  for (size_t i = 0; i < size; ++i)
    ((char *)to)[i] = ((const char *)from)[i];
  return to;
}

void *memmove(void *to, const void *from, size_t size) {
  if ((uintptr_t)to < (uintptr_t)from)
    return memcpy(to, from, size);
  while (size--)
    ((char *)to)[size] = ((const char *)from)[size];
  return to;
}
