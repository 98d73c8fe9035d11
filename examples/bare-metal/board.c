// All that a compiled model and its self-test need on QEMU's `virt` board.

#include <stddef.h>
#include <stdint.h>

#define UART ((volatile char *)0x10000000)
#define CLOCK ((volatile uint32_t *)0x0200bff8) // Counts at 10 MHz.
#define POWER ((volatile uint32_t *)0x00100000)

// Turns the vector unit on, sets up the stack and calls `boot`.
__asm__(".pushsection .text.start, \"ax\"\n"
        ".global _start\n"
        "_start:\n"
        "  li t0, 1 << 9\n"
        "  csrs mstatus, t0\n"
        "  la sp, stack_top\n"
        "  j boot\n"
        ".popsection");

int main(void);

void boot(void) { *POWER = main() == 0 ? 0x5555 : 0x13333; }

void net_test_print(const char *text) {
  while (*text)
    *UART = *text++;
}

uint32_t net_test_microseconds(void) { return *CLOCK / 10; }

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
