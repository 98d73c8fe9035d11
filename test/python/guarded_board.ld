/* The 2 GB of external memory of QEMU's MPS3 AN547 board. */
SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }
  .text 0x60000000 : { *(.text*) *(.rodata*) }
  /DISCARD/ : { *(.ARM.exidx*) }
  stack_top = ALIGN(4096) + 64K;
  heap = stack_top;
}
