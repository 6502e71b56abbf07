SECTIONS {
    . = 0x1C000000; /* L2_START */
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.srodata*) }
    .data : { *(.data*) *(.sdata*) }
    .tdata : ALIGN(16) { thread_data = .; *(.tdata*) *(.tbss*) }
    .bss : { . += 64; *(.sbss*) *(.bss*) *(COMMON) }
}
