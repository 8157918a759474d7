/* The sizes are those of a small part, so that the linker tells when a model outgrows it. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
    UPDATE (r) : ORIGIN = 0x00020000, LENGTH = 32K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(reset)
board_update_slot = ORIGIN(UPDATE);
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    /* The stack comes first, so that an overflow faults and spoils no data. */
    .stack (NOLOAD) : { . += 2K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
}
