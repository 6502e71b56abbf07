"""Copies a kernel's constant arrays to spare RAM, where they are too large for the flash's cache."""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.generators.c.kernel import Kernel, Layer
from graphrewrite.generators.c.kernels.nests.weights_in_ram import after_copy

_LEAST_GAIN = 1000
"""In cycles. Less is not worth the code that copies."""


def table_bytes(kernel: Kernel) -> int:
    return sum(argument.nbytes for argument in kernel.arguments if isinstance(argument, np.ndarray))


def looking_up(layer: Layer[Any], kernel: Kernel, count: int) -> Kernel:
    """`may_copy_tables` for a kernel that reads so many entries of its tables, in no order."""
    size = table_bytes(kernel)
    return may_copy_tables(layer, kernel, count * layer.cpu.flash.looking_up(size)) if size else kernel


def may_copy_tables(layer: Layer[Any], kernel: Kernel, waits: float) -> Kernel:
    """`waits` are the cycles that the kernel waits for its arrays in flash. Its cost leaves them out."""
    cpu, cost = layer.cpu, kernel.cost or 0
    copying = table_bytes(kernel) * (cpu.copy_cost + cpu.flash.streaming)
    aligned = all(each.itemsize <= cpu.alignment for each in kernel.arguments if isinstance(each, np.ndarray))
    pays = waits > copying + _LEAST_GAIN and aligned and not (layer.striped or layer.tiled or kernel.can_fail)
    if pays and layer.spare_ram and (copied := after_copy(layer, kernel)).scratch <= layer.spare_ram:
        return copied
    return evolve(kernel, cost=cost + waits, can_spend=pays)
