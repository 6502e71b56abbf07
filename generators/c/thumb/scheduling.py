"""Reorders the instructions between labels and branches, so that a core's pipeline stalls less.

Registers are not renamed, and an access never passes a store, so a template has to leave room: it takes turns among
its temporaries, and loads what it can before it stores.
"""

import functools
import itertools
import operator
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from graphrewrite.generators.c.thumb.operations import CONDITION, LOAD, STORE, Operation, Place, decode
from graphrewrite.generators.c.thumb.pipeline import Core, Pipeline, TimedInstruction

_MOVABLE = re.compile(
    r"(ldr|str)(s?[bh]|d)?$|(ldm|stm)(ia)?$|(add|sub|mov)[sw]?$|movt$|(rsb|neg|and|orr|eor|bic|mvn|lsl|lsr|asr|mul)s?$"
    r"|cm[pn]$|tst$|ml[as]$|sm(la|ul)[bt]{2}$|sm(la|ua|ls|us)dx?$|smm(ul|la|ls)r?$|[su]xta?(b|h|b16)$|[su]sat(16)?$"
    r"|pkh|sel$|[suq](add|sub)(8|16)$|[su]bfx$|it[te]*$"
    r"|v(ldr|str)[bhw]|vld2|vq?(add|sub)|v(qr?d)?(mul|mla)|vfma|v[qr]*sh[lr](?!c)|vs[lr]i|vq?mov|vmvn|vmax|vmin|vdup"
    r"|vctp|vps?t[te]*$|vorr|vand"
)
"""The instructions whose every effect `decode` knows. Nothing is moved across any other."""
_CONDITIONAL = re.compile(f"(add|sub|mov){CONDITION}$")
_PREDICATING = re.compile(r"(?:i|vps?)(t[te]*)$")
_BOTTLENECKS = ("multiplier", "access")
_CHOICES = 6
"""How many of the instructions that could come next are tried, in the template's order."""
_WIDEST, _EFFORT = 12, 1200
"""The most orders that are kept, and the most for their number times the length of the stretch."""


class _Bundle(NamedTuple):
    """Lines that stay together: comments, an instruction, and those that it makes conditional."""

    lines: Sequence[str]
    steps: Sequence[TimedInstruction]
    reads: frozenset[Place]
    writes: frozenset[Place]
    movable: bool


class _Start(NamedTuple):
    """The first bundles of an order."""

    pipeline: Pipeline
    order: tuple[int, ...]
    done: int
    """A bit for each of them."""
    ready: tuple[int, ...]
    """The bundles that may come next."""
    work: tuple[int, ...]
    """For each of `_BOTTLENECKS`, the cycles of the other bundles."""
    urgency: int
    """The sum of their heights."""


def schedule(core: Core, listing: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for movable, group in itertools.groupby(_bundles(core, listing), lambda bundle: bundle.movable):
        stretch = tuple(group)
        lines += [line for bundle in (_ordered(stretch) if movable else stretch) for line in bundle.lines]
    return lines


def is_movable(operation: Operation) -> bool:
    return (
        bool(_MOVABLE.match(operation.mnemonic)) and "pc" not in operation.reads + operation.address + operation.writes
    )


def _bundles(core: Core, listing: Sequence[str]) -> list[_Bundle]:
    bundles, lines, owed = [], [], 0
    for line in listing:
        lines.append(line)
        if line.startswith("//"):
            continue
        predicating = _PREDICATING.match(decode(line).mnemonic)
        owed = len(predicating[1]) if predicating else max(owed - 1, 0)
        if not owed:
            bundles.append(_bundle(core, lines))
            lines = []
    return [*bundles, _Bundle(lines, (), frozenset(), frozenset(), False)]


def _bundle(core: Core, lines: Sequence[str]) -> _Bundle:
    instructions = [line for line in lines if not line.startswith("//")]
    operations = [decode(line) for line in instructions]
    reads = {place for each in operations for place in each.reads + each.address}
    writes = {place for each in operations for place in each.writes + each.address[: each.moves_base]}
    reads |= {"memory" for each in operations if LOAD.match(each.mnemonic)}
    writes |= {"memory" for each in operations if STORE.match(each.mnemonic)}
    movable = is_movable(operations[0]) and not {"sp", "pc"} & writes
    if operations[0].mnemonic.startswith("it"):
        movable &= all(_CONDITIONAL.match(each.mnemonic) for each in operations[1:])
    return _Bundle(tuple(lines), tuple(map(core.step, instructions)), frozenset(reads), frozenset(writes), movable)


def _predecessors(stretch: Sequence[_Bundle]) -> list[set[int]]:
    """For each bundle, those that must come before it."""
    writer: dict[Place, int] = {}
    readers: dict[Place, list[int]] = {}
    before = []
    for index, bundle in enumerate(stretch):
        own = {writer[place] for place in bundle.reads | bundle.writes if place in writer}
        for place in bundle.writes:
            own.update(readers.pop(place, ()))
            writer[place] = index
        for place in bundle.reads - bundle.writes:
            readers.setdefault(place, []).append(index)
        before.append(own)
    return before


def _heights(stretch: Sequence[_Bundle], before: Sequence[set[int]]) -> list[int]:
    """For each bundle, the cycles of the longest chain that waits for it."""
    heights = [0] * len(stretch)
    for index in reversed(range(len(stretch))):
        for earlier in before[index]:
            feeds = stretch[earlier].writes & stretch[index].reads
            delay = stretch[earlier].steps[-1].timing.latency if feeds else 1
            heights[earlier] = max(heights[earlier], heights[index] + delay)
    return heights


@functools.lru_cache(maxsize=256)
def _ordered(stretch: tuple[_Bundle, ...]) -> list[_Bundle]:
    """A beam search: of all orders of the same length, it goes on with the few that promise to end soonest."""
    before = _predecessors(stretch)
    heights, masks = _heights(stretch, before), [sum(1 << earlier for earlier in own) for own in before]
    after: list[list[int]] = [[] for _ in stretch]
    for index, own in enumerate(before):
        for earlier in own:
            after[earlier].append(index)
    works = [
        [sum(step.timing.busy for step in bundle.steps if (unit,) in step.units) for unit in _BOTTLENECKS]
        for bundle in stretch
    ]

    def extended(start: _Start, index: int) -> _Start:
        pipeline, done = start.pipeline.copy(), start.done | 1 << index
        for step in stretch[index].steps:
            pipeline.issue(step)
        freed = [later for later in after[index] if not masks[later] & ~done]
        ready = tuple(sorted(each for each in (*start.ready, *freed) if each != index))
        work = tuple(map(operator.sub, start.work, works[index]))
        return _Start(pipeline, (*start.order, index), done, ready, work, start.urgency + heights[index])

    def promise(start: _Start) -> tuple[float, int]:
        pipeline, now = start.pipeline, start.pipeline.now
        issuing = now + (len(stretch) - len(start.order)) * share
        units = [
            max(pipeline.ready.get(unit, 0), int(now)) + work
            for unit, work in zip(_BOTTLENECKS, start.work, strict=True)
        ]
        return max(issuing, *units) + issuing + units[0], -start.urgency

    share = statistics.fmean(1 if bundle.steps[0].timing.slot == "alone" else 0.5 for bundle in stretch)
    first = tuple(index for index, own in enumerate(before) if not own)
    beam = [_Start(Pipeline(), (), 0, first, tuple(map(sum, zip(*works, strict=True))), 0)]
    for _ in stretch:
        longer = sorted((extended(start, index) for start in beam for index in start.ready[:_CHOICES]), key=promise)
        distinct: dict[tuple[int, int], _Start] = {}
        for start in longer:
            distinct.setdefault((start.done, start.order[-1]), start)
        beam = list(distinct.values())[: max(_EFFORT // max(len(stretch), _EFFORT // _WIDEST), 2)]
    return [stretch[index] for index in beam[0].order]
