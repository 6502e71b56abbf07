"""What a plugin needs to write a C kernel or a processor target."""

from graphrewrite.core.nesting import Body
from graphrewrite.core.target import TARGETS
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.fixedpoint import requantizer
from graphrewrite.generators.c.kernel import COUNT, SCRATCH, TILE, Kernel, KernelTable, Layer, kernel
from graphrewrite.generators.c.running.platforms import Platform, Toolchain
from graphrewrite.generators.c.source import Definition, Struct, c_type
from graphrewrite.generators.c.target import ProcessorTarget
from graphrewrite.generators.c.tiling import Box, Flat, Overlap, Reach, Windowed
from graphrewrite.ops.composite import Subgraph

__all__ = [
    "COUNT", "SCRATCH", "TARGETS", "TILE", "Body", "Box", "Cpu", "Definition", "Flat", "Kernel", "KernelTable", "Layer",
    "Overlap", "Platform", "ProcessorTarget", "Reach", "Struct", "Subgraph", "Toolchain", "Windowed", "c_type",
    "kernel", "requantizer",
]  # fmt: skip
