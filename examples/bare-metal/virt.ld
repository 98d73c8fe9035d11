/* QEMU's `virt` board has only RAM; its first part stands in for flash. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x80000000, LENGTH = 16M
  RAM (rw)   : ORIGIN = 0x81000000, LENGTH = 16M
}

SECTIONS {
  .text : { KEEP(*(.text.start)) *(.text .text.*) } > FLASH
  /* The model's constants could go to any other memory. */
  .weights : { *(.rodata.net) } > FLASH
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > FLASH
  .bss (NOLOAD) : { *(.sbss .sbss.* .bss .bss.*) } > RAM
  .stack (NOLOAD) : ALIGN(16) { . += 16K; stack_top = .; } > RAM
}
