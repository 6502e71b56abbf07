"""Runs a group of layers a few rows at a time, with the tensors between them in line buffers.

The last layer pulls: to compute its next rows, each layer before it computes just the rows that are missing. A line
buffer holds only the rows that are still needed, and a layer may write over the rows that it has finished with.
`lines` gives them their places.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import define, frozen

from graphrewrite.generators.c.plan.memory import Lead, round_up
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.plan.stages import Stage, Stream

NOTHING = range(0)


class Piece(NamedTuple):
    """One call of a stage's kernel, for its rows from `start` to `stop`. Ranges are of a tensor's bytes."""

    stage: Stage
    start: int
    stop: int
    filled: range
    """What the output's line buffer holds once the rows are written. The last stage has none."""
    left: Mapping[Tensor, range]
    """What is still needed afterwards of each tensor that it streams, but for the group's output."""


@frozen(eq=False, slots=False)
class Stripes:
    """A schedule for a group. Its workspace starts with any partial sums of the last stage."""

    stages: Sequence[Stage]
    height: int
    pieces: Sequence[Piece]
    alignment: int
    workspace_bytes: int
    needs: Mapping[Stage, int]
    """The most of the workspace that is in use while each stage runs."""
    leads: Mapping[Tensor, Lead | None]
    """How the group's output may overlap each of its inputs."""

    @property
    def cost(self) -> float:
        """Estimated cycles, with no slides and all weights in flash."""
        return sum(stage.cost(self.height) for stage in self.stages)

    @functools.cached_property
    def inner(self) -> Mapping[Tensor, int]:
        """The tensors in line buffers, with the numbers of the stages that make them."""
        return {stage.output: number for number, stage in enumerate(self.stages[:-1])}


def overlap(piece: Piece, source: Tensor, held: range, alignment: int) -> Lead | None:
    """How far before the bytes `held` of `source` the bytes `filled` must start, if they may overlap."""
    stage, start, stop, filled, left = piece
    if not (filled and held) or source not in left:
        return None
    # Neither the rows that stay in the source nor those that were in the output before may be hit.
    kept = left[source].start if left[source] else held.stop
    least, step = max(filled.stop - kept, start * stage.row_bytes - held.start), alignment
    for stream in stage.streams:
        if stream.port.tensor is source:
            if (lead := stage.lead(stream, start, stop)) is None:
                return None
            first = stream.span(start, stop)[0] * stream.row_bytes
            least, step = max(least, lead.bytes + start * stage.row_bytes - first), math.lcm(step, lead.step)
    distance = round_up(least, step) + held.start - filled.start
    return Lead(distance, step) if distance < len(filled) else None


def simulate(stages: Sequence[Stage], height: int, alignment: int) -> Stripes:
    """The pieces of a group in stripes of a height. Only the last stage's output may be needed outside the group."""
    simulation, last = _Simulation(stages, height, alignment), stages[-1]
    for start in range(0, last.rows, last.stride(height)):
        simulation.advance(last, min(start + last.stride(height), last.rows))
    leads: dict[Tensor, Lead | None] = {tensor: Lead(lead, 1) for tensor, lead in simulation.leads.items()}
    leads.update(dict.fromkeys(tensor for stage in stages for tensor in stage.read_whole))
    needs = {stage: round_up(last.sums_bytes, alignment) + peak for stage, peak in simulation.peaks.items()}
    return Stripes(stages, height, simulation.pieces, alignment, max(needs.values()), needs, leads)


@define
class _Reader:
    stream: Stream
    producer: Stage | None
    row_bytes: int
    unread: int = 0
    """The first byte that it may yet read. It may cut the tensor into more or fewer rows than its producer does."""


class _Simulation:
    def __init__(self, stages: Sequence[Stage], height: int, alignment: int) -> None:
        self._height, self._alignment = height, alignment
        producers = {stage.output: stage for stage in stages[:-1]}
        self._reading = {
            stage: [_Reader(stream, producers.get(stream.port.tensor), stream.row_bytes) for stream in stage.streams]
            for stage in stages
        }
        self._readers: dict[Tensor, list[_Reader]] = defaultdict(list)
        for reader in itertools.chain.from_iterable(self._reading.values()):
            self._readers[reader.stream.port.tensor].append(reader)
        self._before = {stage: before.output for before, stage in itertools.pairwise(stages)}
        self._done = dict.fromkeys(stages, 0)
        self._held = dict.fromkeys(producers, NOTHING)
        self._unread = dict.fromkeys([*producers, *self._readers], 0)
        self._made = {tensor: 0 if tensor in producers else tensor.size for tensor in self._unread}
        self._live = 0
        self.pieces: list[Piece] = []
        self.peaks = dict.fromkeys(stages, 0)
        self.leads = {tensor: 0 for tensor in self._readers if tensor not in producers}

    def advance(self, stage: Stage, target: int) -> None:
        """Computes the stage's rows up to `target`, any short piece first. It recurses as deep as the group is long."""
        # A stage that reads nothing has no line buffer before it that longer pieces would enlarge.
        stride = stage.stride(self._height) if stage.streams else stage.rows
        while (start := self._done[stage]) < target:
            stop = start + (target - start - 1) % stride + 1
            for reader in self._reading[stage]:
                if reader.producer:
                    end = reader.stream.span(start, stop)[1]
                    self.advance(reader.producer, -(-end * reader.producer.rows // reader.stream.rows))
            self._run(stage, start, stop)

    def _run(self, stage: Stage, start: int, stop: int) -> None:
        output, filled, left = stage.output, NOTHING, {}
        if output in self._held:
            self._made[output] = stop * stage.row_bytes
            filled = self._words(min(start * stage.row_bytes, self._unread[output]), self._made[output])
            left[output] = self._words(self._unread[output], self._made[output])
        elif stop == stage.rows or not stage.reduces:
            for tensor, lead in self.leads.items():
                self.leads[tensor] = max(lead, output.size * stop // stage.rows - self._unread[tensor])
        self._done[stage] = stop
        for reader in self._reading[stage]:
            row = reader.stream.span(stop, stop + 1)[0] if stop < stage.rows else reader.stream.rows
            reader.unread = row * reader.row_bytes
        for tensor in stage.tensors[:-1]:
            self._unread[tensor] = min([reader.unread for reader in self._readers[tensor]])
            left[tensor] = self._words(self._unread[tensor], self._made[tensor])
        self.pieces.append(Piece(stage, start, stop, filled, left))
        self._count(self.pieces[-1])

    def _words(self, start: int, stop: int) -> range:
        """Rows are moved in whole words, so each stays as aligned as it is in the whole tensor."""
        return range(start - start % self._alignment, stop + -stop % self._alignment) if start < stop else NOTHING

    def _count(self, piece: Piece) -> None:
        stage, held = piece.stage, self._held
        grown = len(piece.filled) - len(held.get(stage.output, NOTHING))
        need = self._live + grown + round_up(stage.call.kernel.scratch, self._alignment)
        if need > self.peaks[stage]:
            source = self._before.get(stage)
            lead = overlap(piece, source, held[source], self._alignment) if source else None
            self.peaks[stage] = max(self.peaks[stage], need - (len(piece.filled) - lead.bytes if lead else 0))
        for tensor, rest in piece.left.items():
            if tensor in held:
                self._live += len(rest) - len(held[tensor])
                held[tensor] = rest
