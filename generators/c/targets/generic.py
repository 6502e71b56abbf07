"""Any processor with a C99 compiler. The loop nests fall back on the portable microkernels, so it lists none."""

from graphrewrite.generators.c.cpu import Cpu

CPU = Cpu("generic", "Portable C99 for any processor, Cortex-M0+ and M3 included")
