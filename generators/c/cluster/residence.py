"""What stays in L1 from one layer to the next: tensors, and in a scan's body the weights too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphrewrite.generators.c.cluster.copies import Copier
from graphrewrite.generators.c.cluster.job import Operand, Role
from graphrewrite.generators.c.cluster.solver import Solver
from graphrewrite.generators.c.kernels.tiled.scans import Scan
from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.program import Tensor
from graphrewrite.generators.c.plan.schedule import Schedule

_LONGEST_STAY = 16
"""A tensor that is needed again after more layers than this goes to L2."""

Solvers: TypeAlias = Sequence[Solver | Copier | None]


class Stay(NamedTuple):
    """A buffer that need not be in L2, with the tensors or the constant in it."""

    buffer: Buffer
    members: frozenset[Tensor | Operand]
    layers: range


def tensor_stays(schedule: Schedule, solvers: Solvers) -> Iterator[Stay]:
    program, memory = schedule.program, schedule.memory
    touched: dict[Buffer, list[tuple[int, Tensor]]] = defaultdict(list)
    in_l2 = [*program.inputs, *program.outputs, *(state.old for state in program.states)]
    for time, (call, solver) in enumerate(zip(schedule.calls, solvers, strict=True)):
        for tensor in (*call.reads, *call.outputs):
            touched[memory.homes[tensor].buffer].append((time, tensor))
        if solver is None:
            in_l2 += [*call.reads, *call.outputs]
        elif call.windowed and len(call.windowed.beside) > 1:  # They share one pair of strides, so all go as tiles.
            in_l2 += [call.inputs[index] for index in call.windowed.beside if call.inputs[index].data is None]
    barred = set(memory.buffers(in_l2))
    for buffer, uses in touched.items():
        layers = range(uses[0][0], uses[-1][0] + 1)
        if buffer not in barred and len(layers) <= _LONGEST_STAY:
            yield Stay(buffer, frozenset(tensor for _, tensor in uses), layers)


def constant_stays(solvers: Solvers, alignment: int) -> Iterator[Stay]:
    """For all steps of a scan. Weights that come in parts are packed for one tiling, so they can't stay."""
    for job in (solver.job for solver in solvers if isinstance(solver, Solver)):
        if job.tiling.reduces is None and len(job.tiling.beside) < 2:
            for operand in job.operands:
                if (data := job.weights if operand.role is Role.RECORDS else operand.data) is not None:
                    buffer = Buffer("constant", round_up(data.nbytes, alignment))
                    yield Stay(buffer, frozenset({operand}), range(len(solvers)))


def choose_stays(
    schedule: Schedule, solvers: Solvers, stays: Sequence[Stay], capacity: int
) -> tuple[list[Stay], list[int]]:
    """Those that save more time than the smaller tiles around them lose, and the room left. A scan needs all of L1."""
    chosen: list[Stay] = []
    resident: set[Tensor | Operand] = set()
    free = [0 if isinstance(call.kernel, Scan) else capacity for call in schedule.calls]
    for stay in sorted(stays, key=lambda stay: len(stay.layers)):
        size = stay.buffer.size
        if any(free[time] < size for time in stay.layers):
            continue
        affected = [(solver, free[time]) for time in stay.layers if (solver := solvers[time])]
        before = sum(solver.cycles(room, resident) for solver, room in affected)
        resident |= stay.members
        if sum(solver.cycles(room - size, resident) for solver, room in affected) > before:
            resident -= stay.members
            continue
        chosen.append(stay)
        for time in stay.layers:
            free[time] -= size
    return chosen, free
