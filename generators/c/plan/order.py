"""Orders the layers of a branching graph for the least peak memory, by a beam search over sets of finished layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphrewrite.generators.c.plan.program import Call, Program, Tensor

_BEAM = 12
_CHOICES = 6
"""How many of the ready layers are tried, so that a wide graph takes no longer than a narrow one."""


class _Ready(NamedTuple):
    """A linked list of layers, whose tail prefixes share, so that a step takes no longer where thousands wait."""

    layer: int
    rest: _Ready | None


def _linked(indices: Sequence[int], rest: _Ready | None = None) -> _Ready | None:
    for index in reversed(indices):
        rest = _Ready(index, rest)
    return rest


def _choices(ready: _Ready | None) -> tuple[list[int], _Ready | None]:
    """The layers to try next, and the rest."""
    first: list[int] = []
    while ready and len(first) < _CHOICES:
        first.append(ready.layer)
        ready = ready.rest
    return first, ready


class _Prefix(NamedTuple):
    peak: int
    live: int
    done: int
    """A bit for each layer."""
    ready: _Ready | None
    last: int
    previous: _Prefix | None


class _Search:
    def __init__(self, program: Program) -> None:
        self.calls = program.calls
        producer = {tensor: index for index, call in enumerate(self.calls) for tensor in call.outputs}
        self.readers: dict[Tensor, list[int]] = defaultdict(list)
        self.reads = [list(dict.fromkeys(call.reads)) for call in self.calls]
        self.needs = [[producer[tensor] for tensor in reads if tensor in producer] for reads in self.reads]
        for index, reads in enumerate(self.reads):
            for tensor in reads:
                self.readers[tensor].append(index)
        self.kept = {*program.outputs, *(state.old for state in program.states)}

    def extend(self, prefix: _Prefix, index: int) -> _Prefix:
        call, done = self.calls[index], prefix.done | 1 << index
        made = sum(tensor.size for tensor in call.outputs)
        freed = sum(
            tensor.size
            for tensor in self.reads[index]
            if tensor not in self.kept and all(done >> reader & 1 for reader in reversed(self.readers[tensor]))
        )
        peak = prefix.live + made - (min(made, freed) if call.kernel.overlap else 0)
        users = dict.fromkeys(user for tensor in call.outputs for user in self.readers[tensor])
        unblocked = [user for user in users if all(done >> need & 1 for need in reversed(self.needs[user]))]
        first, rest = _choices(prefix.ready)
        ready = _linked([*unblocked, *(other for other in first if other != index)], rest)
        return _Prefix(max(prefix.peak, peak), prefix.live + made - freed, done, ready, index, prefix)


def order_for_memory(program: Program) -> list[Call]:
    search = _Search(program)
    ready = _linked([index for index, needs in enumerate(search.needs) if not needs])
    beam = [_Prefix(0, 0, 0, ready, -1, None)]
    for _ in program.calls:
        extended = [search.extend(prefix, index) for prefix in beam for index in _choices(prefix.ready)[0]]
        best: dict[int, _Prefix] = {}
        for prefix in sorted(extended, key=lambda prefix: (prefix.peak, prefix.live)):
            best.setdefault(prefix.done, prefix)
        beam = list(best.values())[:_BEAM]
    order = []
    prefix = beam[0]
    while prefix.previous:
        order.append(program.calls[prefix.last])
        prefix = prefix.previous
    return order[::-1]
