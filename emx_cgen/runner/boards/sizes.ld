/* A model alone, with the library routines that it calls, to be measured and never run. */
SECTIONS {
    .code 0x1000 : { *(.text*) *(.ARM.exidx*) *(.ARM.extab*) }
    .constants : { *(.rodata*) *(.srodata*) }
    .data : { *(.data*) *(.sdata*) *(.tdata*) }
    .bss : { *(.bss*) *(.sbss*) *(.tbss*) *(COMMON) }
}
