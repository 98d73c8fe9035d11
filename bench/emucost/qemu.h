// The part of QEMU's plugin interface (version 1) that is used here. Debian
// does not ship its header.

#ifndef EMUCOST_QEMU_H
#define EMUCOST_QEMU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct OpaqueTb Tb;
typedef struct OpaqueInsn Insn;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, Tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(Tb *, void (*)(unsigned, void *), int,
                                          void *);
void qemu_plugin_register_vcpu_insn_exec_cb(Insn *, void (*)(unsigned, void *),
                                            int, void *);
void qemu_plugin_register_vcpu_mem_cb(
    Insn *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *),
                                    void *);
size_t qemu_plugin_tb_n_insns(const Tb *);
uint64_t qemu_plugin_tb_vaddr(const Tb *);
Insn *qemu_plugin_tb_get_insn(const Tb *, size_t);
const void *qemu_plugin_insn_data(const Insn *);
size_t qemu_plugin_insn_size(const Insn *);
uint64_t qemu_plugin_insn_vaddr(const Insn *);
uint64_t qemu_plugin_entry_code(void);
unsigned qemu_plugin_mem_size_shift(uint32_t);
bool qemu_plugin_mem_is_store(uint32_t);

#endif // EMUCOST_QEMU_H
