//===- only_avx2.c - Hide AVX-512, VNNI and AMX from a process ------------===//
//
// With this in LD_PRELOAD, a peer picks the kernels that it would on a core
// that has only AVX2. It needs `cpuid_fault` among the flags in /proc/cpuinfo.
//
//===----------------------------------------------------------------------===//

#define _GNU_SOURCE

#include <asm/prctl.h>
#include <cpuid.h>
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void allowCpuid(int isAllowed) {
  if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, isAllowed) != 0)
    err(1, "cannot trap CPUID");
}

static void emulateCpuid(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const void *code;
  memcpy(&code, &registers[REG_RIP], sizeof(code));
  if (info->si_code != SI_KERNEL || memcmp(code, "\x0f\xa2", 2) != 0) {
    signal(number, SIG_DFL);
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allowCpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allowCpuid(0);
  if (leaf == 7) {
    const unsigned fastStrings = 1 << 9; // GCC has no name for this bit.
    b &= subleaf == 0 ? bit_BMI | bit_AVX2 | bit_BMI2 | fastStrings : 0;
    a = c = d = 0;
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trapCpuid(void) {
  // A child such as qopt has its own handler for the signal.
  unsetenv("LD_PRELOAD");
  struct sigaction action = {.sa_sigaction = emulateCpuid,
                             .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  allowCpuid(0);
}
