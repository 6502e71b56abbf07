"""Copies a kernel's constant arrays to spare RAM, where they are too large for the flash's cache."""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.node import Value
from graphrewrite.generators.c.kernel import SCRATCH, Argument, Kernel, Layer, Slot
from graphrewrite.generators.c.kernels.general.routine import SOURCES, Offer, routine
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import Struct, c_type
from graphrewrite.generators.templating import literal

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
    if pays and layer.spare_ram and (copied := _after_copy(layer, kernel)).scratch <= layer.spare_ram:
        return evolve(copied, cost=cost + copying, call_cost=kernel.call_cost + copying)
    return evolve(kernel, cost=cost + waits, can_spend=pays)


def _after_copy(layer: Layer[Any], kernel: Kernel) -> Kernel:
    offered: dict[str, Offer] = {"scratch": SCRATCH}
    copies: list[tuple[str, int, int]] = []
    end = round_up(kernel.scratch, layer.cpu.alignment)

    def passed(argument: Argument) -> str:
        nonlocal end
        if not isinstance(argument, Value | Slot | Struct | np.ndarray):
            return literal(argument)
        name = argument.name.lower() if isinstance(argument, Slot) else f"operand{len(offered)}"
        if not isinstance(argument, np.ndarray):
            offered[name] = argument
            return name
        size, start = round_up(argument.nbytes, 4), end
        offered[name] = np.pad(argument.ravel(), (0, (size - argument.nbytes) // argument.itemsize))
        copies.append((name, start, size))
        end = round_up(start + size, layer.cpu.alignment)
        return f"(const {c_type(argument.dtype)} *)((uint8_t *)scratch + {start})"

    arguments = [passed(argument) for argument in kernel.arguments]
    body = SOURCES.render("tables_in_ram.c.j2", copies=copies, function=kernel.function, arguments=arguments)
    outer = routine(layer, body, offered, needs=[kernel.function], overlap=kernel.overlap)
    return evolve(kernel, function=outer.function, arguments=outer.arguments, scratch=end)
