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
from graphrewrite.generators.c.plan.stages import Stage
from graphrewrite.generators.c.plan.stripes import NOTHING, Piece, Stripes, overlap

_SLIDE_BYTES = 80
"""Starting a slide takes as long as moving this many bytes."""


class Slide(NamedTuple):
    destination: int
    source: int
    size: int


class Weights(NamedTuple):
    """Where a piece finds its weights in RAM."""

    offset: int
    in_output: bool
    """Whether they lie in rows of the group's output that are yet to be written, or in the workspace."""
    copied: bool
    """Whether the piece copies them there, or an earlier one has."""


class Step(NamedTuple):
    """A piece with its places, as offsets in the workspace."""

    piece: Piece
    slides: Sequence[Slide]
    """They come first, in this order."""
    origins: Mapping[Tensor, int]
    """Where each tensor in a line buffer would start if it were whole."""
    scratch: int
    weights: Weights | None
    cost: float
    """The cycles of all this copying, less those that the copy of the weights saves."""


class _Block(NamedTuple):
    place: int | None
    """None if it holds nothing yet."""
    size: int
    """What it holds before the piece."""
    reach: int
    """The least distance from its start to that of the next block."""


class _Wish(NamedTuple):
    """What a piece allows, and what the next ones would like."""

    lead: Lead | None
    headroom: int
    passing: bool
    """Whether the last stage takes all of its output straight away."""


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
    workspace, lodged = _Workspace(stripes), _Lodgers()
    for piece, idle, wish in zip(stripes.pieces, _idle_output(stripes), _wishes(stripes), strict=True):
        stage = piece.stage
        scratch = round_up(stage.call.kernel.scratch, stripes.alignment)
        layout, weights = workspace.arrange(piece, wish, scratch), None
        assert layout, "the simulation has found that it fits"
        size = round_up(stage.weights_bytes, stripes.alignment)
        copying = (size + _SLIDE_BYTES) * copy_cost
        gain = (stage.waits(piece.stop - piece.start) if weights_in_flash else 0) - copying
        if gain > 0 and size <= len(idle):
            weights = lodged.find(stage, size, idle)
            gain += 0 if weights.copied else copying
        elif gain > 0:
            roomy = workspace.arrange(piece, wish, scratch + size)
            if roomy and (roomy.moved - layout.moved) * copy_cost < gain:
                layout, weights = roomy, Weights(roomy.scratch + scratch, in_output=False, copied=True)
        slides = workspace.take(piece, layout)
        cost = layout.moved * copy_cost - (gain if weights else 0)
        yield Step(piece, slides, workspace.origins, layout.scratch, weights, cost)


class _Workspace:
    """What the line buffers hold and where, from one piece to the next."""

    def __init__(self, stripes: Stripes) -> None:
        room = range(round_up(stripes.stages[-1].sums_bytes, stripes.alignment), stripes.workspace_bytes + 1)
        self._arrange = functools.cache(functools.partial(_arrange, room))
        self._held: dict[Tensor, range] = dict.fromkeys(reversed(list(stripes.inner)), NOTHING)
        self.origins: dict[Tensor, int] = {}

    def arrange(self, piece: Piece, wish: _Wish, scratch: int) -> _Layout | None:
        blocks, output = self._blocks(piece), piece.stage.output
        pivot = list(blocks).index(output) if piece.filled else -1
        layout = self._arrange(_Needs(tuple(blocks.values()), pivot, wish.lead, wish.headroom), scratch)
        if wish.passing and not (layout and layout.moved == 0):
            # It may lie in any gap, as scratch does.
            del blocks[output]
            if apart := self._arrange(_Needs(tuple(blocks.values()), pivot - 1, None, 0), scratch + len(piece.filled)):
                places = [*apart.places[:pivot], apart.scratch, *apart.places[pivot:]]
                apart = _Layout(apart.moved, places, apart.scratch + len(piece.filled))
                return apart if layout is None or apart.moved < layout.moved else layout
        return layout

    def take(self, piece: Piece, layout: _Layout) -> list[Slide]:
        """Moves on to the layout, and past the piece."""
        blocks = self._blocks(piece)
        starts = (piece.filled.start if each is piece.stage.output else self._held[each].start for each in blocks)
        self.origins = {each: place - start for each, place, start in zip(blocks, layout.places, starts, strict=True)}
        self._held.update((tensor, rest) for tensor, rest in piece.left.items() if tensor in self._held)
        return _slides(list(blocks.values()), layout.places)

    def _blocks(self, piece: Piece) -> dict[Tensor, _Block]:
        blocks = {
            tensor: _Block(self.origins[tensor] + old.start if old else None, len(old), len(span))
            for tensor, old in self._held.items()
            if (span := piece.filled if tensor is piece.stage.output else old)
        }
        return blocks if piece.filled else dict(sorted(blocks.items(), key=lambda pair: pair[1].place or 0))


class _Lodgers:
    """The weights that lie in the group's output. They stay until rows of the output or other weights displace them."""

    def __init__(self) -> None:
        self._places: dict[Stage, range] = {}

    def find(self, stage: Stage, size: int, idle: range) -> Weights:
        places = {each: place for each, place in self._places.items() if idle.start <= place.start}
        if stage in places:
            return Weights(places[stage].start, in_output=True, copied=False)
        start = max(min((place.start for place in places.values()), default=idle.stop) - size, idle.start)
        self._places = {each: place for each, place in places.items() if place.start >= start + size}
        self._places[stage] = range(start, start + size)
        return Weights(start, in_output=True, copied=True)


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


def _wishes(stripes: Stripes) -> list[_Wish]:
    held = dict.fromkeys(stripes.inner, NOTHING)
    before = {stage: earlier.output for earlier, stage in itertools.pairwise(stripes.stages)}
    leads, growths, fresh = [], [], []
    for piece in stripes.pieces:
        source, old = before.get(piece.stage), held.get(piece.stage.output, NOTHING)
        leads.append(lead := overlap(piece, source, held[source], stripes.alignment) if source else None)
        growths.append((lead.bytes if lead else len(piece.filled)) - len(old))
        fresh.append(not old)
        held.update(piece.left)
    headrooms = [0] * len(leads)
    for time in reversed(range(1, len(leads))):
        if before.get(stripes.pieces[time].stage) is stripes.pieces[time - 1].stage.output:
            headrooms[time - 1] = max(growths[time], 0) + (headrooms[time] if fresh[time] else 0)
    passing = [
        is_new and later.stage is stripes.stages[-1] and later.left.get(piece.stage.output) == NOTHING
        for is_new, (piece, later) in zip(fresh, itertools.pairwise(stripes.pieces), strict=False)
    ]
    return list(map(_Wish, leads, headrooms, [*passing, False]))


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
