"""Reorders the instructions between labels and branches, so that a core's pipeline stalls less.

Registers are not renamed, and an access never passes a store, so a template has to leave room: it takes turns among
its temporaries, and loads what it can before it stores.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphrewrite.generators.c.thumb.operations import CONDITION, LOAD, STORE, Operation, Place, decode
from graphrewrite.generators.c.thumb.pipeline import Core, Pipeline, Step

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
_WINDOW = 28
"""How far ahead of its place in the template an instruction may go."""


class _Bundle(NamedTuple):
    """Lines that stay together: comments, an instruction, and those that it makes conditional."""

    lines: Sequence[str]
    steps: Sequence[Step]
    reads: frozenset[Place]
    writes: frozenset[Place]
    movable: bool


Rank = Callable[[Step, bool, int], tuple[int, ...]]
"""Orders instructions that can start equally soon, given whether they would be the second of their cycle, and the
cycles of the longest chain that waits for them."""


def schedule(core: Core, ranks: Sequence[Rank], listing: Sequence[str]) -> list[str]:
    """Each stretch gets the best of its own order and those that `ranks` give."""
    lines: list[str] = []
    for movable, group in itertools.groupby(_bundles(core, listing), lambda bundle: bundle.movable):
        stretch = list(group)
        if movable:
            before = _predecessors(stretch)
            stretch = min([stretch, *(_ordered(stretch, before, rank) for rank in ranks)], key=_duration)
        lines += [line for bundle in stretch for line in bundle.lines]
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
    return _Bundle(lines, [core.step(line) for line in instructions], frozenset(reads), frozenset(writes), movable)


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


def _ordered(stretch: Sequence[_Bundle], before: Sequence[set[int]], rank: Rank) -> list[_Bundle]:
    heights = [0] * len(stretch)
    for index in reversed(range(len(stretch))):
        for earlier in before[index]:
            feeds = stretch[earlier].writes & stretch[index].reads
            delay = stretch[earlier].steps[-1].timing.latency if feeds else 1
            heights[earlier] = max(heights[earlier], heights[index] + delay)
    pipeline, waiting = Pipeline(), list(range(len(stretch)))
    done: dict[int, _Bundle] = {}

    def key(index: int) -> tuple[int, ...]:
        step = stretch[index].steps[0]
        cycle = pipeline.earliest(step)
        return cycle, *rank(step, cycle == pipeline.cycle and pipeline.issued > 0, heights[index])

    while waiting:
        chosen = min((index for index in waiting[:_WINDOW] if done.keys() >= before[index]), key=key)
        waiting.remove(chosen)
        done[chosen] = stretch[chosen]
        for step in stretch[chosen].steps:
            pipeline.issue(step)
    return list(done.values())


def _duration(stretch: Sequence[_Bundle]) -> int:
    pipeline = Pipeline()
    for bundle in stretch:
        for step in bundle.steps:
            pipeline.issue(step)
    return pipeline.cycle
