"""The one strided copy behind every operator that only moves data.

No operator is described twice. It is evaluated on the positions of its operands' elements, and the loops are read off
the result, so any `Movement` has a kernel, a plugin's too.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from graphrewrite.core.executor import evaluate
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import INT32, Array, QRec, TensorType
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.loops import Loop, Nest, in_pieces, visiting
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.movement import Movement, PadParameters
from graphrewrite.ops.region import ShuffleParameters

_MOST_SEGMENTS = 4
_MOST_POSITIONS = 2**26
"""The most elements of one copy, since working out its loops takes some tens of bytes for each."""


class Piece(NamedTuple):
    """Elements of one tensor that go to another. A source that is an array is a fill value."""

    source: Value | Array
    sources: Array
    target: Value
    targets: Array


class _Copy(NamedTuple):
    nest: Nest
    source: str
    target: str
    elements: int
    """How many each turn moves."""
    item: int
    aligned: bool


def _is_regular(op: Parameters, qrec: QRec) -> bool:
    """A chain of movements is worth fusing only if strides describe it: tables of offsets would outweigh the gain."""
    if not isinstance(op, ShuffleParameters):
        return True
    if max(qrec.output.size, sum(x.size for x in qrec.inputs)) > _MOST_POSITIONS:
        return False
    inputs = [InputParameters(x)() for x in qrec.inputs]
    y = op(*inputs)
    copies = _copies(traced(op, inputs, [y], range(len(inputs))), dict.fromkeys(inputs, "x") | {y: "y"})
    return sum(table.size for each in copies for table in each.nest.tables.values()) <= 64 + qrec.output.size // 16


@kernel(Movement, takes=_is_regular)
def movement(layer: Layer[Parameters]) -> Kernel:
    return rearrangement(layer, layer.op, range(len(layer.inputs)))


@kernel(PadParameters)
def pad(layer: Layer[PadParameters]) -> Kernel:
    op, (x,), (y,) = layer.op, layer.inputs, layer.outputs
    if op.mode != "constant":
        return movement(layer)
    one = y.type.with_shape((1,))
    (fill,) = evaluate(op.but(pads=((1, 0),)), QRec((one.with_shape((0,)),), (one,)), [np.zeros(0, x.dtype.numpy)])
    inside, pieces = positions(y), []
    for axis, (before, _) in enumerate(op.pads):
        first, inside, last = np.split(inside, [before, before + x.shape[axis]], axis)
        pieces += [Piece(fill, np.zeros_like(border), y, border) for border in (first, last)]
    return copy(layer, [*pieces, Piece(x, positions(x), y, inside)])


def positions(value: Value, first: int = 0) -> Array:
    require(first + value.size <= _MOST_POSITIONS, f"it moves more than {_MOST_POSITIONS} elements")
    return np.arange(first, first + value.size, dtype=np.int32).reshape(value.shape)


def rearrangement(layer: Layer[Any], op: Parameters, moved: Sequence[int]) -> Kernel:
    """The kernel of an operator that only rearranges its `moved` operands. The others must be constants."""
    require(all(x.data is not None for index, x in enumerate(layer.inputs) if index not in moved), "its indices vary")
    return copy(layer, traced(op, layer.inputs, layer.outputs, moved))


def traced(op: Parameters, inputs: Sequence[Value], outputs: Sequence[Value], moved: Sequence[int]) -> list[Piece]:
    require(sum(y.size for y in outputs) <= _MOST_POSITIONS, f"it moves more than {_MOST_POSITIONS} elements")
    sources = [inputs[index] for index in moved]
    firsts = [0, *itertools.accumulate(x.size for x in sources)]
    numbered = dict(zip(moved, map(positions, sources, firsts), strict=True))
    fixed = {index: x.array for index, x in enumerate(inputs) if index not in numbered}
    plain = QRec(
        tuple(TensorType(x.shape, INT32) if index in numbered else x.type for index, x in enumerate(inputs)),
        tuple(TensorType(y.shape, INT32) for y in outputs),
    )
    moved_to = evaluate(op, plain, [array for _, array in sorted((numbered | fixed).items())])
    pieces = []
    for y, origins in zip(outputs, map(np.ravel, moved_to), strict=True):
        if len(sources) == 1:
            pieces.append(Piece(sources[0], origins, y, positions(y)))
            continue
        owners = np.searchsorted(firsts, origins, "right") - 1
        order = np.argsort(owners, kind="stable").astype(np.int32)
        shares = np.split(order, np.cumsum(np.bincount(owners, minlength=len(sources)))[:-1])
        pieces += [Piece(x, origins[at] - first, y, at) for x, first, at in zip(sources, firsts, shares, strict=False)]
    return pieces


def copy(layer: Layer[Any], pieces: Sequence[Piece], updating: bool = False) -> Kernel:
    """If `updating`, the pieces go into a copy of the first operand."""
    names = {value: f"x{index}" for index, value in reversed(list(enumerate(layer.inputs)))}
    names |= {value: f"y{index}" for index, value in enumerate(layer.outputs)}
    copies = _copies(pieces, names)
    offered: dict[str, Any] = {name: value for value, name in names.items()}
    offered["fill"] = next((piece.source for piece in pieces if not isinstance(piece.source, Value)), None)
    offered |= {name: table for each in copies for name, table in each.nest.tables.items()}
    if not updating and all(map(_keeps_within_turns, copies)):
        nests = in_pieces([each.nest for each in copies], layer, offered)
        copies = [each._replace(nest=nest) for each, nest in zip(copies, nests, strict=True)]
    cost = sum(each.nest.size * _piece_cost(each, layer.cpu.copy_cost) for each in copies)
    tiling = copies[0].nest.tiling if copies else None
    unaligned, size = "copy_bytes" if layer.tiled else "memcpy", layer.outputs[0].type.nbytes
    body = SOURCES.render("copy.c.j2", copies=copies, updating=updating, bytes=size, unaligned=unaligned)
    overlap = overlap_of_update(layer) if updating else None
    return routine(layer, body, offered, tiling=tiling, overlap=overlap, cost=cost)


def _piece_cost(copy: _Copy, copy_cost: float) -> float:
    """In cycles. An element or a few aligned words take no call."""
    size = copy.elements * copy.item
    inline = copy.elements == 1 or (copy.aligned and size <= 32)
    return 4.5 + size * copy_cost if inline else 20 + 1.8 * size * copy_cost


def overlap_of_update(layer: Layer[Any]) -> Overlap | None:
    """The result may take the first operand's place, unless the planner could give it another's."""
    return None if any(x.size == layer.outputs[0].size for x in layer.inputs[1:] if x.data is None) else Overlap()


def _copies(pieces: Iterable[Piece], names: Mapping[Value, str]) -> list[_Copy]:
    copies: list[_Copy] = []
    for piece in pieces:
        if piece.targets.size:
            source, target = names[piece.source] if isinstance(piece.source, Value) else "fill", names[piece.target]
            for nest in _segments(visiting({source: piece.sources, target: piece.targets})):
                own = evolve(nest, counter=f"p{len(copies)}_") if nest.tables else nest
                copies.append(_in_runs(own, source, target, piece.target.dtype.numpy.itemsize))
    return copies


def _keeps_within_turns(each: _Copy) -> bool:
    """Whether each turn of the outermost loop touches only what lies between its own start and the next turn's."""
    if not each.nest.loops:
        return False
    first, *inner = each.nest.loops

    def last(name: str) -> int:
        return each.nest.starts[name] + sum(int(_offsets(loop, name).max()) for loop in inner) + each.elements - 1

    return all(name == "fill" or np.all(last(name) < step) for name, step in first.steps.items())


def _offsets(loop: Loop, name: str) -> Array:
    step = loop.steps[name]
    return np.arange(loop.length) * step if isinstance(step, int) else step


def _segments(nest: Nest) -> Iterator[Nest]:
    """An innermost table that is a few straight stretches, as a mirrored border's is, becomes a nest for each."""
    if not nest.loops or all(isinstance(step, int) for step in nest.loops[-1].steps.values()):
        yield nest
        return
    *outer, last = nest.loops
    offsets = np.stack([_offsets(last, name) for name in last.steps])
    gaps = np.diff(offsets, append=offsets[:, -1:])
    cuts = [0]
    while cuts[-1] < last.length and len(cuts) <= _MOST_SEGMENTS:
        bends = (gaps[:, cuts[-1] : -1] != gaps[:, cuts[-1], None]).any(0)
        cuts.append(cuts[-1] + int(bends.argmax()) + 1 if bends.any() else last.length)
    if cuts[-1] < last.length:
        yield nest
        return
    for start, stop in itertools.pairwise(cuts):
        starts = {name: nest.starts[name] + int(at) for name, at in zip(last.steps, offsets[:, start], strict=True)}
        straight = Loop(stop - start, dict(zip(last.steps, gaps[:, start].tolist(), strict=True)))
        yield evolve(nest, loops=[*outer, *[straight] * (straight.length > 1)], starts=starts)


def _in_runs(nest: Nest, source: str, target: str, item: int) -> _Copy:
    if not nest.loops or not all(isinstance(step, int) and step == 1 for step in nest.loops[-1].steps.values()):
        return _Copy(nest, source, target, 1, item, False)
    *outer, run = nest.loops
    distances = [run.length, *nest.starts.values(), *(step for loop in outer for step in loop.steps.values())]
    aligned = not any(np.any(distance % 4 * item % 4) for distance in distances)
    return _Copy(evolve(nest, loops=outer), source, target, run.length, item, aligned)
