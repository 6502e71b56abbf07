"""Gives the line buffers of a group their places in its workspace, piece by piece.

They lie in one row, each layer's output below its input. A line buffer grows at its top and shrinks at its bottom, so
what one layer frees is next to the rows that it writes. Where a gap is too small for a piece, as few bytes as
possible slide to open it. The workspace therefore needs no more than the bytes that are live at once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphrewrite.generators.c.plan.memory import Lead, round_up
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.plan.stripes import NOTHING, Piece, Stripes, overlap

_SLIDE_BYTES = 80
"""Starting a slide takes as long as moving this many bytes."""


class Slide(NamedTuple):
    destination: int
    source: int
    size: int


class Step(NamedTuple):
    """A piece with its places, as offsets in the workspace."""

    piece: Piece
    slides: Sequence[Slide]
    """They come first, in this order."""
    origins: Mapping[Tensor, int]
    """Where each tensor in a line buffer would start if it were whole."""
    scratch: int
    weights: int | None
    """Where the weights are copied to for this piece, if they are."""
    weights_in_output: bool
    """Whether that is an offset in the group's output, in rows that are yet to be written."""
    cost: float
    """The cycles of all this copying, less those that the copy of the weights saves."""


class _Block(NamedTuple):
    place: int | None
    """None if it holds nothing yet."""
    size: int
    """What it holds before the piece."""
    reach: int
    """The least distance from its start to that of the next block."""


class _Needs(NamedTuple):
    """The blocks of a piece, from the lowest. The output is at `pivot`, or would be."""

    blocks: tuple[_Block, ...]
    pivot: int
    lead: Lead | None
    """How the output may overlap the next block."""
    headroom: int
    """What the next pieces would like to find free below a new output."""


class _Layout(NamedTuple):
    moved: int
    places: Sequence[int]
    scratch: int


def lay_out(stripes: Stripes, copy_cost: float, weights_in_flash: bool = True) -> Iterator[Step]:
    """`weights_in_flash` lets a piece copy its weights to bytes that are idle, if it would wait for them otherwise."""
    inner, alignment, last = stripes.inner, stripes.alignment, stripes.stages[-1]
    room = range(round_up(last.sums_bytes, alignment), stripes.workspace_bytes + 1)
    arrange = functools.cache(functools.partial(_arrange, room))
    held: dict[Tensor, range] = dict.fromkeys(reversed(list(inner)), NOTHING)
    origins: dict[Tensor, int] = {}
    for piece, idle, (lead, headroom) in zip(stripes.pieces, _idle_output(stripes), _wishes(stripes), strict=True):
        stage, filled = piece.stage, piece.filled
        spans = {tensor: span for tensor, old in held.items() if (span := filled if tensor is stage.output else old)}
        blocks = tuple(
            _Block(origins[tensor] + span.start if held[tensor] else None, len(held[tensor]), len(span))
            for tensor, span in spans.items()
        )
        needs = _Needs(blocks, list(spans).index(stage.output) if filled else -1, lead, headroom)
        scratch = round_up(stage.call.kernel.scratch, alignment)
        layout, weights, in_output = arrange(needs, scratch), None, False
        assert layout, "the simulation has found that it fits"
        waits = stage.waits(piece.stop - piece.start) if weights_in_flash else 0
        size = round_up(stage.weights_bytes, alignment)
        gain = waits - (size + _SLIDE_BYTES) * copy_cost
        if gain > 0 and size <= len(idle):
            weights, in_output = idle.stop - size, True
        elif gain > 0 and (roomy := arrange(needs, scratch + size)) and (roomy.moved - layout.moved) * copy_cost < gain:
            layout, weights = roomy, roomy.scratch + scratch
        origins = {
            tensor: place - span.start for (tensor, span), place in zip(spans.items(), layout.places, strict=True)
        }
        cost = layout.moved * copy_cost - (0 if weights is None else gain)
        yield Step(piece, _slides(blocks, layout.places), origins, layout.scratch, weights, in_output, cost)
        held.update((tensor, rest) for tensor, rest in piece.left.items() if tensor in inner)


def _idle_output(stripes: Stripes) -> Iterator[range]:
    """For each piece, the bytes of the group's output that hold nothing, and that no input can lie in."""
    last, alignment = stripes.stages[-1], stripes.alignment
    written, inputs = 0, {tensor: lead.bytes for tensor, lead in stripes.leads.items() if lead}
    unread = dict.fromkeys(inputs, 0)
    for piece in stripes.pieces:
        if piece.stage is last:
            written = last.output.size * piece.stop // last.rows
        end = min([last.output.size, *(inputs[tensor] + start for tensor, start in unread.items())])
        yield range(round_up(written, alignment), end - end % alignment)
        unread.update((tensor, rest.start) for tensor, rest in piece.left.items() if tensor in unread and rest)


def _wishes(stripes: Stripes) -> list[tuple[Lead | None, int]]:
    """The `lead` and the `headroom` of each piece."""
    held = dict.fromkeys(stripes.inner, NOTHING)
    before = {stage: earlier.output for earlier, stage in itertools.pairwise(stripes.stages)}
    leads, growths, fresh = [], [], []
    for piece in stripes.pieces:
        source, old = before.get(piece.stage), held.get(piece.stage.output, NOTHING)
        leads.append(lead := source and overlap(piece, source, held[source], stripes.alignment))
        growths.append((lead.bytes if lead else len(piece.filled)) - len(old))
        fresh.append(not old)
        held.update(piece.left)
    headrooms = [0] * len(leads)
    for time in reversed(range(1, len(leads))):
        if before.get(stripes.pieces[time].stage) is stripes.pieces[time - 1].stage.output:
            headrooms[time - 1] = max(growths[time], 0) + (headrooms[time] if fresh[time] else 0)
    return list(zip(leads, headrooms, strict=True))


def _arrange(room: range, needs: _Needs, scratch: int) -> _Layout | None:
    """The layout that moves least, with scratch in one of the gaps that are likely to be open."""
    blocks, pivot = needs.blocks, needs.pivot
    gaps = dict.fromkeys(gap for gap in (pivot + 2, pivot + 1, pivot, len(blocks), 0) if 0 <= gap <= len(blocks))
    best = None
    for gap in gaps if scratch else [len(blocks)]:
        layout = _with_scratch(room, needs if gap != pivot + 1 else needs._replace(lead=None), gap, scratch)
        if layout and not (best and best.moved <= layout.moved):
            best = layout
        if best and not best.moved:
            break
    return best


def _with_scratch(room: range, needs: _Needs, gap: int, scratch: int) -> _Layout | None:
    """A block's slack is how far it lies above its lowest possible place. Blocks are apart if slacks never fall."""
    blocks, pivot, lead = list(needs.blocks), needs.pivot, needs.lead
    if lead:
        apart, blocks[pivot] = blocks[pivot].reach - lead.bytes, blocks[pivot]._replace(reach=lead.bytes)
    blocks.insert(gap, _Block(None, 0, scratch))
    pivot += gap <= pivot
    *lowest, end = itertools.accumulate((block.reach for block in blocks), initial=room.start)
    if end not in room:
        return None
    spare = room[-1] - end
    present = [None if block.place is None else block.place - low for block, low in zip(blocks, lowest, strict=True)]
    staying = _heaviest_rise(present, [block.size + _SLIDE_BYTES for block in blocks], spare)
    # The others get as far from the output as they can, which leaves the gap where the next pieces work.
    floors = list(itertools.accumulate((staying.get(index, 0) for index in range(len(blocks))), max))
    ceilings = list(itertools.accumulate((staying.get(index, spare) for index in reversed(range(len(blocks)))), min))
    slacks = floors[: pivot + 1] + ceilings[::-1][pivot + 1 :]
    if pivot >= 0 and blocks[pivot].place is None:
        slacks[pivot] = min(slacks[pivot] + needs.headroom, slacks[pivot + 1] if pivot + 1 < len(slacks) else spare)
    if lead and (extra := slacks[pivot + 1] - slacks[pivot]) < apart:
        slacks[pivot] += extra % lead.step
    places = [low + slack for low, slack in zip(lowest, slacks, strict=True)]
    moved = sum(b.size + _SLIDE_BYTES for b, place in zip(blocks, places, strict=True) if b.place not in (None, place))
    return _Layout(moved, places[:gap] + places[gap + 1 :], places[gap])


def _heaviest_rise(values: Sequence[int | None], weights: Sequence[int], most: int) -> dict[int, int]:
    """By their indices, the values from 0 to `most` that never fall and have the greatest weight together."""
    chains: list[tuple[int, int, dict[int, int]]] = [(0, 0, {})]
    for index, value in enumerate(values):
        if value is not None and 0 <= value <= most:
            weight, _, chain = max((each for each in chains if each[1] <= value), key=lambda each: each[0])
            chains.append((weight + weights[index], value, {**chain, index: value}))
    return max(chains, key=lambda each: each[0])[2]


def _slides(blocks: Sequence[_Block], places: Sequence[int]) -> list[Slide]:
    """Neighbours that go the same way slide as one. None overwrites another that is yet to slide."""
    slides: list[Slide] = []
    for (old, size, _), new in zip(blocks, places, strict=True):
        if old is None or old == new:
            continue
        if slides and old - slides[-1].source == new - slides[-1].destination == slides[-1].size:
            slides[-1] = slides[-1]._replace(size=slides[-1].size + size)
        else:
            slides.append(Slide(new, old, size))
    down = [slide for slide in slides if slide.destination < slide.source]
    return down + [slide for slide in reversed(slides) if slide.destination > slide.source]
