/* The board's tightly coupled memories stand in for flash and RAM. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 512K
}

ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.*) } > FLASH
  /* The model's constants could go to any other memory. */
  .weights : { *(.rodata.net) } > FLASH
  .rodata : { *(.rodata .rodata.*) } > FLASH
  /DISCARD/ : { *(.ARM.exidx*) }
  .bss (NOLOAD) : { *(.bss .bss.*) } > RAM
  .stack (NOLOAD) : ALIGN(8) { . += 4K; stack_top = .; } > RAM
}
