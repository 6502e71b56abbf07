"""Runs a group of layers a few rows at a time, with the tensors between them in line buffers.

The last layer pulls: to compute its next rows, each layer before it computes just the rows that are missing.
A line buffer that is full slides the rows that are still needed to its start. Between its turns, it may also park those
rows in a smaller place of their own, so that the line buffers of a whole chain share their bytes.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import define, frozen

from graphrewrite.generators.c.plan.greedy import lowest_fit
from graphrewrite.generators.c.plan.memory import Lead, round_up
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.plan.stages import Stage, Stream


class Piece(NamedTuple):
    """One call of a stage's kernel, for its rows from `start` to `stop`."""

    stage: Stage
    start: int
    stop: int
    keep_from: int
    """The first row of the stage's output that is still needed."""


class Lines(NamedTuple):
    """A line buffer."""

    offset: int
    rows: int
    parking: int
    """Where its rows wait while they are parked."""


@frozen(eq=False)
class Stripes:
    """A schedule for a group. Offsets count from the start of its workspace."""

    stages: Sequence[Stage]
    height: int
    pieces: Sequence[Piece]
    lines: Mapping[Tensor, Lines]
    parked: Mapping[tuple[Tensor, int], range]
    """The rows that leave a line buffer after the piece of that number, until the tensor is next used."""
    scratch: Mapping[Stage, int]
    sums: int
    workspace_bytes: int
    leads: Mapping[Tensor, Lead | None]
    """How the group's output may overlap each of its inputs."""


class _Claim(NamedTuple):
    size: int
    times: int
    """A bit for each piece during which the bytes are in use."""


class _Use(NamedTuple):
    """A piece reads or writes a line buffer, and leaves these rows in it for later."""

    time: int
    left: range
    writes: bool


@define
class _Reader:
    stream: Stream
    producer: Stage | None
    next_row: int = 0

    def first_needed(self, producer: Stage) -> int:
        """A reader may cut the tensor into more or fewer rows than its producer does."""
        return self.next_row * producer.rows // self.stream.rows


class Simulation:
    """The pieces of a group, in order, in stripes of a height.

    Only the last stage's output may be needed outside the group.
    """

    def __init__(self, stages: Sequence[Stage], height: int) -> None:
        self._stages, self._height = stages, height
        self._producer = {stage.output: stage for stage in stages[:-1]}
        self._reading = {
            stage: [_Reader(stream, self._producer.get(stream.port.tensor)) for stream in stage.streams]
            for stage in stages
        }
        self._readers: dict[Tensor, list[_Reader]] = defaultdict(list)
        for reader in itertools.chain.from_iterable(self._reading.values()):
            self._readers[reader.stream.port.tensor].append(reader)
        self._first_needed = dict.fromkeys(self._producer, 0)
        self._done = dict.fromkeys(stages, 0)
        self._pieces: list[Piece] = []
        self._uses: dict[Stage, list[_Use]] = {stage: [] for stage in stages[:-1]}
        self._busy = dict.fromkeys(stages, 0)
        self._capacity = dict.fromkeys(stages, 0)
        self._leads = {tensor: 0 for tensor in self._readers if tensor not in self._producer}
        last = stages[-1]
        for start in range(0, last.rows, last.stride(height)):
            self._advance(last, min(start + last.stride(height), last.rows))

    def stripes(self, alignment: int, parking: bool) -> Stripes:
        """With `parking`, rows are parked wherever that makes the workspace smaller."""
        inner = self._stages[:-1]
        pauses = {stage: _pauses(self._uses[stage]) for stage in inner if parking}
        kept = {stage: self._line_claims(stage, []) for stage in inner}
        chosen = kept | {stage: self._line_claims(stage, pauses[stage]) for stage in pauses}
        size, offsets = self._lay_out(chosen, alignment)
        for stage in [stage for stage in pauses if pauses[stage]]:
            without = self._lay_out(chosen | {stage: kept[stage]}, alignment)
            if without[0] <= size:
                (size, offsets), chosen[stage], pauses[stage] = without, kept[stage], []
        places = iter(offsets)
        lines = {stage.output: Lines(next(places), self._capacity[stage], next(places)) for stage in inner}
        scratch = {stage: next(places) for stage in self._stages}
        parked = {(stage.output, use.time): use.left for stage in pauses for use, _ in pauses[stage]}
        leads: dict[Tensor, Lead | None] = {tensor: Lead(lead, 1) for tensor, lead in self._leads.items()}
        leads.update(dict.fromkeys(tensor for stage in self._stages for tensor in stage.read_whole))
        return Stripes(self._stages, self._height, self._pieces, lines, parked, scratch, next(places), size, leads)

    def _advance(self, stage: Stage, target: int) -> None:
        """Computes the stage's rows up to `target`, any short piece first. It recurses as deep as the group is long."""
        stride = stage.stride(self._height)
        while (start := self._done[stage]) < target:
            stop = start + (target - start - 1) % stride + 1
            for reader in self._reading[stage]:
                if reader.producer:
                    end = reader.stream.span(start, stop)[1]
                    self._advance(reader.producer, -(-end * reader.producer.rows // reader.stream.rows))
            self._run(stage, start, stop)

    def _run(self, stage: Stage, start: int, stop: int) -> None:
        now, keep_from = len(self._pieces), start
        if stage in self._uses:
            needed = self._first_needed[stage.output]
            keep_from = min(start, needed)
            self._capacity[stage] = max(self._capacity[stage], stop - keep_from)
            self._uses[stage].append(_Use(now, range(needed, stop), writes=True))
        elif stop == stage.rows or not stage.reduces:
            self._note_output(stage.output.size * stop // stage.rows)
        self._pieces.append(Piece(stage, start, stop, keep_from))
        self._busy[stage] |= 1 << now
        self._done[stage] = stop
        for reader in self._reading[stage]:
            reader.next_row = reader.stream.span(stop, stop + 1)[0] if stop < stage.rows else reader.stream.rows
        for tensor in stage.tensors[:-1]:
            if producer := self._producer.get(tensor):
                needed = self._first_needed[tensor] = min(
                    [each.first_needed(producer) for each in self._readers[tensor]]
                )
                self._uses[producer].append(_Use(now, range(needed, self._done[producer]), writes=False))

    def _note_output(self, written: int) -> None:
        for tensor, lead in self._leads.items():
            unread = min([reader.next_row * reader.stream.row_bytes for reader in self._readers[tensor]])
            self._leads[tensor] = max(lead, written - unread)

    def _line_claims(self, stage: Stage, pauses: Sequence[tuple[_Use, _Use]]) -> tuple[_Claim, _Claim]:
        """The claims for the line buffer, and for the place where its rows are parked."""
        uses = self._uses[stage]
        moments = sum(1 << use.time for use in uses)
        holding = _between(pair for pair in itertools.pairwise(uses) if pair[0].left)
        away = _between(pauses)
        parked_rows = max((len(use.left) for use, _ in pauses), default=0)
        return (
            _Claim(self._capacity[stage] * stage.row_bytes, moments | holding & ~away),
            _Claim(parked_rows * stage.row_bytes, moments | away),
        )

    def _lay_out(self, lines: Mapping[Stage, tuple[_Claim, _Claim]], alignment: int) -> tuple[int, list[int]]:
        """The workspace's size, and the offsets of the line buffers, of each stage's scratch and of the sums."""
        claims = [
            *itertools.chain.from_iterable(lines.values()),
            *(_Claim(stage.call.kernel.scratch, self._busy[stage]) for stage in self._stages),
            _Claim(self._stages[-1].sums_bytes, (1 << len(self._pieces)) - 1),
        ]
        return _share([_Claim(round_up(size, alignment), times) for size, times in claims], len(self._pieces))


def _pauses(uses: Sequence[_Use]) -> list[tuple[_Use, _Use]]:
    """The gaps between uses in which the buffer holds no more than its halo, the rows that outlast a reading."""
    gaps = [(use, later) for use, later in itertools.pairwise(uses) if use.left and later.time > use.time + 1]
    halo = max((len(use.left) for use, later in gaps if later.writes and not use.writes), default=0)
    return [gap for gap in gaps if len(gap[0].left) <= halo]


def _between(gaps: Iterable[tuple[_Use, _Use]]) -> int:
    return sum((1 << later.time) - (2 << use.time) for use, later in gaps)


def _share(claims: Sequence[_Claim], duration: int) -> tuple[int, list[int]]:
    """A size, and offsets at which claims meet only if they are never in use together. The longest held go first."""
    offsets = [0] * len(claims)
    placed: list[tuple[int, int, int]] = []
    lasting = [2 * claim.times.bit_count() > duration for claim in claims]
    for index in sorted(range(len(claims)), key=lambda index: (not lasting[index], -claims[index].size)):
        size, times = claims[index]
        if size:
            offsets[index] = lowest_fit(size, ((start, stop) for start, stop, other in placed if other & times))
            placed.append((offsets[index], offsets[index] + size, times))
    return max((stop for _, stop, _ in placed), default=0), offsets
