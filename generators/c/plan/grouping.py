"""Chooses which layers run together in stripes, and how tall the stripes are.

That is a shortest path over the sequence of layers, whose edges are single layers and groups. A group's RAM is known
only by simulating it, so the path is found with lower bounds, its groups are simulated, and so on until it holds.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from attrs import define

from graphrewrite.generators.c.plan.memory import Buffer, Moment, held_bytes, live_bytes, shared_bytes, total_size
from graphrewrite.generators.c.plan.program import Call, Tensor
from graphrewrite.generators.c.plan.stages import Stage, Stream, find_stages
from graphrewrite.generators.c.plan.stripes import simulate
from graphrewrite.generators.c.plan.tasks import Memory, Task

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16)
_LONGEST_GROUP = 32


@define(eq=False)
class _Edge:
    """The tasks from `start` up to `stop`. Until `task` is known, `need` is a lower bound."""

    start: int
    stop: int
    height: int
    need: int
    cost: float
    task: Task | None = None


class _Reader(NamedTuple):
    """How a layer in a group reads a tensor: its rows (0 if all at once), those of one piece, and those read twice."""

    rows: int
    window: int
    halo: int

    @classmethod
    def of(cls, stream: Stream, piece_rows: int) -> _Reader:
        if stream.table:
            return cls(stream.rows, max(piece_rows * stream.rows // stream.table.count, 1), 0)
        extent, stride, _ = stream.reach
        return cls(stream.rows, (piece_rows - 1) * stride + extent, extent - stride)

    def can_follow(self, stage: Stage) -> bool:
        """Other rows than the stage's own must be whole multiples or parts of them, and keep words aligned."""
        fewer, more = sorted((self.rows, stage.rows))
        return fewer == more or (fewer > 0 and more % fewer == 0 and stage.output.size // more % 4 == 0)


_Score = tuple[float, float]
_Extend = Callable[[_Score, _Edge], _Score]


def _best_path(edges: Sequence[Sequence[_Edge]], extend: _Extend) -> list[_Edge]:
    """The path of the least score, which `extend` works out edge by edge. `edges` are listed by their last task."""
    scores: list[_Score] = [(0, 0)]
    arrivals = []
    for ending_here in edges:
        arrivals.append(min(ending_here, key=lambda edge: extend(scores[edge.start], edge)))
        scores.append(extend(scores[arrivals[-1].start], arrivals[-1]))
    path: list[_Edge] = []
    while stop := path[-1].start if path else len(arrivals):
        path.append(arrivals[stop - 1])
    return path[::-1]


class Grouping:
    """`moments` has one entry for the inputs, one for each of `tasks`, and one for the outputs."""

    def __init__(self, tasks: Sequence[Task], moments: Sequence[Moment], memory: Memory, copy_cost: float) -> None:
        self._memory = memory
        self._copy_cost = copy_cost
        self._moments = moments[1:]
        self._held = held_bytes(moments)[1:]
        self._death = {buffer: time for time, moment in enumerate(self._moments) for buffer in moment.dying}
        arrival, *needs, departure = live_bytes(moments)
        self._floor = max(arrival, departure)
        self._stages = find_stages([task.calls[0] for task in tasks], memory.homes)
        # Widened rows take more RAM, so they are kept to models that save far more by never holding an input whole.
        self._widens = any(stage and not stage.streams for stage in self._stages)
        self._singles = [
            _Edge(time, time + 1, 0, need, task.calls[0].cost, task)
            for time, (task, need) in enumerate(zip(tasks, needs, strict=True))
        ]
        self._groups: dict[tuple[int, int, int], _Edge] = {}

    @property
    def calls(self) -> list[Call]:
        """The calls that may run in stripes, with the kernels that they would have."""
        forms = ((stage, *_form(stage, False), *_form(stage, self._widens)) for stage in self._stages if stage)
        return [each.call for stages in forms for each in stages]

    def least_bytes(self) -> tuple[int, Task | None]:
        """The least RAM of any schedule, and the task that sets it unless the inputs or outputs do."""
        ceiling = max((edge.need for edge in self._singles), default=0)
        edges = self._edges(_HEIGHTS[:1], above=self._floor, budget=ceiling)
        path = self._settle(edges, lambda so_far, edge: (max(so_far[0], edge.need, self._floor), so_far[1] + edge.cost))
        worst = max(path, key=lambda edge: edge.need, default=None)
        return (worst.need, worst.task) if worst and worst.need >= self._floor else (self._floor, None)

    def fastest(self, budget: int) -> tuple[float, list[Task]] | None:
        """The cost and tasks of the quickest schedule whose live bytes stay within `budget`, if there is one."""
        edges = self._edges(_HEIGHTS, above=budget, budget=budget)
        path = self._settle(edges, lambda so_far, edge: (max(so_far[0], edge.need > budget), so_far[1] + edge.cost))
        fits = self._floor <= budget and all(edge.need <= budget for edge in path)
        return (sum(edge.cost for edge in path), [edge.task for edge in path if edge.task]) if fits else None

    def _settle(self, edges: Sequence[Sequence[_Edge]], extend: _Extend) -> list[_Edge]:
        while True:
            path = _best_path(edges, extend)
            unknown = [edge for edge in path if edge.task is None]
            if not unknown:
                return path
            for edge in unknown:
                self._simulate(edge)

    def _edges(self, heights: Collection[int], above: int, budget: int) -> list[list[_Edge]]:
        """The edges, by their last task: single layers, and groups that may fit and cover a layer that needs more."""
        edges = [[single] for single in self._singles]
        # A group that has been simulated may need less than its estimate.
        for edge in self._groups.values():
            if (
                edge.task
                and edge.need <= budget
                and any(each.need > above for each in self._singles[edge.start : edge.stop])
            ):
                edges[edge.stop - 1].append(edge)
        for last, ending_here in enumerate(edges):
            for height in heights:
                wanted = False
                for edge in self._groups_ending_at(last, height, budget):
                    wanted |= self._singles[edge.start].need > above
                    if wanted and edge.need <= budget:
                        ending_here.append(self._groups.setdefault((edge.start, edge.stop, height), edge))
        return edges

    def _groups_ending_at(self, last: int, height: int, budget: int) -> Iterator[_Edge]:
        sink = self._stages[last]
        if sink is None or height >= sink.rows or not self._owns_buffer(sink.output, last):
            return
        readers: dict[Tensor, list[_Reader]] = defaultdict(list)
        kept, passing, cost = sink.sums_bytes, 0, 0.0
        for start in range(last, max(last - _LONGEST_GROUP, -1), -1):
            stage = self._stages[start]
            if stage is None or (start < last and not self._is_inner(stage, start, last, readers[stage.output])):
                return
            leanest = _form(stage, self._widens)[-1]
            lasting, brief, copied = _line_estimate(stage, readers[stage.output], height)
            kept, passing = kept + lasting, max(passing, brief + leanest.call.kernel.scratch)
            if kept + passing > budget:
                return
            cost += stage.cost(height) + copied * self._copy_cost
            for stream in stage.streams:
                readers[stream.port.tensor].append(_Reader.of(stream, stage.stride(height)))
            for tensor in stage.read_whole:
                readers[tensor].append(_Reader(0, 0, 0))
            outside = max(self._held[start], self._held[last + 1])
            yield _Edge(start, last + 1, height, outside + kept + passing, cost)

    def _owns_buffer(self, tensor: Tensor, time: int) -> bool:
        buffer = self._memory.homes[tensor].buffer
        return buffer in self._moments[time].born and buffer.size - tensor.size < self._memory.alignment

    def _is_inner(self, stage: Stage, time: int, last: int, readers: Sequence[_Reader]) -> bool:
        """Whether the stage's output can live in a line buffer of a group that ends at `last`."""
        buffer = self._memory.homes[stage.output].buffer
        return (
            not stage.reduces
            and self._owns_buffer(stage.output, time)
            and buffer not in self._memory.shared
            and time < self._death[buffer] <= last
            and all(reader.can_follow(stage) for reader in readers)
        )

    def _simulate(self, edge: _Edge) -> None:
        stages = [stage for stage in self._stages[edge.start : edge.stop] if stage]
        options = dict.fromkeys(_with_borders(stages, widened) for widened in (False, self._widens))
        # Widened rows must save a greater share of the group's time than they add to its RAM.
        stripes = min(
            (simulate(each, edge.height, self._memory.alignment) for each in options),
            key=lambda each: (each.workspace_bytes + stages[-1].output.size) * each.cost,
        )
        edge.task = self._memory.striped(stripes)
        usage = edge.task.usage
        shared = max(
            (shared_bytes(usage.writes[0], old, lead) for old, lead in usage.leads.items() if self._dies(old, edge)),
            default=0,
        )
        edge.need = self._held[edge.start] + total_size(usage.writes) - shared

    def _dies(self, buffer: Buffer, edge: _Edge) -> bool:
        return self._death.get(buffer, math.inf) < edge.stop


def _with_borders(stages: Sequence[Stage], widened: bool) -> tuple[Stage, ...]:
    """A border pays only where it takes the place of a line buffer, which no other layer reads."""
    readers = Counter(stream.port.tensor for stage in stages for stream in stage.streams)
    alone = {stage.output for stage in stages if readers[stage.output] == 1}
    forms = (_form(stage, widened) if stage.tensors[0] in alone else [stage] for stage in stages)
    return tuple(each for form in forms for each in form)


def _form(stage: Stage, widened: bool) -> Sequence[Stage]:
    """A border and the stage that reads it, if the stage has such a form."""
    return (stage.widened if widened else None) or stage.bordered or [stage]


def _line_estimate(stage: Stage, readers: Sequence[_Reader], height: int) -> tuple[int, int, float]:
    """The least that a line buffer takes all the time, what more it takes in its turn, and the bytes that it copies."""
    rows = min(max((-(-reader.window * stage.rows // reader.rows) for reader in readers), default=0), stage.rows)
    halo = max((reader.halo * stage.rows // reader.rows for reader in readers), default=0)
    if halo <= 0 or rows == stage.rows:
        return 0, min(rows, stage.stride(height)) * stage.row_bytes, 0
    return halo * stage.row_bytes, (rows - halo) * stage.row_bytes, 2 * halo * stage.output.size / (rows - halo)
