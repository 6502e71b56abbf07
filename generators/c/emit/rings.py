"""Keeps a streamed signal's history in a ring buffer, which its readers use in place.

Each block of new columns is stored twice, a window apart, so the latest window is always in one piece.
"""

import math

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.generators.c.emit.unit import runtime
from graphrewrite.generators.c.kernel import Kernel
from graphrewrite.generators.c.plan.program import Call, Port, Ring, State, Tensor
from graphrewrite.generators.c.source import Definition

_CURSOR = np.zeros(3, np.int32)
"""The window's offset in bytes, the signal whose turn it is, and the slot at which its window starts."""


def ring(name: str, new: Tensor, window: Tensor, initial: Array, copy_cost: float) -> tuple[Call, Ring, list[State]]:
    """The call that adds `new` to the window, and the states behind it. All of `initial` is one number."""
    slots = math.ceil(window.size / new.size)
    turns = initial.nbytes // (window.size - new.size)
    shape = (turns, 2 * slots - 1, new.count)
    store, cursor = Tensor(name, shape, new.dtype), Tensor(f"{name}_cursor", _CURSOR.shape, _CURSOR.dtype)
    ports = [Port(store, 1, True), Port(cursor, 2, True), Port(new, 0, False)]
    sizes = [new.size, slots, turns, slots * new.size - window.size]
    push = Definition("ring_push", runtime("ring").text, [runtime("slide")])
    kernel = Kernel(push, (), cost=40 + 2 * new.size * copy_cost)
    states = [State(store, store, np.full(shape, initial.flat[0])), State(cursor, cursor, _CURSOR)]
    return Call(name, "History", [new, store, cursor], [window], kernel, [*ports, *sizes]), Ring(store, cursor), states
