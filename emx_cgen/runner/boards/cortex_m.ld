/* All but the vectors goes into the board's largest memory, which the command line gives. */
MEMORY {
    BOOT (rx) : ORIGIN = board_boot, LENGTH = 4K
    RAM (rwx) : ORIGIN = board_origin, LENGTH = board_length
}
ENTRY(reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.text*) } > RAM
    .ARM.exidx : { *(.ARM.exidx*) } > RAM
    .rodata : { *(.rodata*) } > RAM
    /* Writes to a page that holds code are slow in QEMU. */
    .data : ALIGN(4096) { *(.data*) } > RAM
    .bss : { *(.bss*) *(COMMON) } > RAM
    .heap (NOLOAD) : ALIGN(8) { end = .; . += 192K; } > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    stack_limit = stack_top - 128K;
}
