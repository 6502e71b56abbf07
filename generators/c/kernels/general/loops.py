"""Nests of loops that walk several tensors at once, each with strides of its own."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, field, frozen

from graphrewrite.core.node import Value
from graphrewrite.core.types import Array, Shape, TensorType
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.tiling import Flat

Shaped: TypeAlias = Value | Array | TensorType


@frozen(eq=False)
class Loop:
    length: int
    steps: Mapping[str, int | Array]
    """For each pointer, its stride in elements, or its offset at each turn."""

    def continues(self, inner: "Loop") -> bool:
        """Whether each turn takes up where the whole inner loop left off."""
        return all(
            isinstance(step, int) and isinstance(small := inner.steps[name], int) and step == small * inner.length
            for name, step in self.steps.items()
        )


@frozen(eq=False)
class Nest:
    """Loops from the outermost in. The `each` macro of templates/loops.c.j2 writes them."""

    loops: Sequence[Loop]
    counter: str = "i"
    starts: Mapping[str, int] = field(factory=dict)
    tiling: Flat | None = None
    """If set, the planner says how many turns the outermost loop takes."""

    @property
    def size(self) -> int:
        return math.prod(loop.length for loop in self.loops)

    @property
    def bounds(self) -> dict[str, str]:
        """Each loop's counter, and where it ends."""
        bounds = {f"{self.counter}{depth}": str(loop.length) for depth, loop in enumerate(self.loops)}
        if self.tiling:
            bounds[f"{self.counter}0"] = "count" if self.tiling.granule == 1 else f"count / {self.tiling.granule}"
        return bounds

    @property
    def tables(self) -> dict[str, Array]:
        """The offsets that `at` refers to, by name."""
        return {
            f"{name}_by_{counter}": narrowest(step)
            for counter, loop in zip(self.bounds, self.loops, strict=True)
            for name, step in loop.steps.items()
            if not isinstance(step, int)
        }

    def at(self, name: str, *inner: "Nest") -> str:
        """The C expression for a pointer's offset, within this nest and those inside it."""
        terms = [term for nest in (self, *inner) for term in nest._terms(name)]
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def in_pieces(self, layer: Layer[Any], tensors: Mapping[str, Value | Array]) -> "Nest":
        """The nest with its outermost loop left to the planner, if that can be cut: see the function `in_pieces`."""
        return in_pieces([self], layer, tensors)[0]

    def _with_turns(self, turns: int, tiling: Flat) -> "Nest":
        first, *inner = self.loops
        rest = Loop(first.length // turns, first.steps)
        outermost = Loop(turns, {name: step * rest.length for name, step in first.steps.items()})
        return evolve(self, loops=[outermost, *[rest] * (rest.length > 1), *inner], tiling=tiling)

    def _terms(self, name: str) -> Iterable[str]:
        if self.starts.get(name):
            yield str(self.starts[name])
        for counter, loop in zip(self.bounds, self.loops, strict=True):
            step = loop.steps.get(name, 0)
            if not isinstance(step, int):
                yield f"{name}_by_{counter}[{counter}]"
            elif step:
                yield counter if step == 1 else f"{step} * {counter}"


def in_pieces(nests: Sequence[Nest], layer: Layer[Any], tensors: Mapping[str, Value | Array]) -> Sequence[Nest]:
    """The nests with their outermost loop left to the planner, if each turn of it has its own part of every tensor."""
    if not nests or not all(nest.loops for nest in nests):
        return nests
    moving = set()
    for first in (nest.loops[0] for nest in nests):
        for name, step in first.steps.items():
            if np.any(step):
                tensor = tensors[name]
                if not (isinstance(tensor, Value) and isinstance(step, int) and step * first.length == tensor.size):
                    return nests
                moving.add(tensor)
    turns, y = math.gcd(*(nest.loops[0].length for nest in nests)), layer.outputs[0]
    if turns < 2 or not moving.issuperset(layer.outputs):
        return nests
    whole = tuple(index for index, x in enumerate(layer.inputs) if x not in moving)
    proportional = tuple(index for index, x in enumerate(layer.inputs) if x in moving and x.size != y.size)
    return [nest._with_turns(turns, Flat(y.size // turns, whole, proportional)) for nest in nests]


def narrowest(integers: Array) -> Array:
    """The same numbers in the smallest type that C promotes to a signed one."""
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    kinds = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64)
    return integers.astype(next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max))


def strides(shape: Shape, rank: int | None = None) -> Shape:
    """The strides of a dense tensor that is broadcast to a rank. They are 0 along each axis of length 1."""
    own = tuple(0 if length == 1 else math.prod(shape[axis + 1 :]) for axis, length in enumerate(shape))
    return (0,) * ((rank or len(shape)) - len(shape)) + own


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """The fewest loops that visit the same places in the same order."""
    kept: list[Loop] = []
    for loop in loops:
        if kept and kept[-1].continues(loop):
            kept[-1] = Loop(kept[-1].length * loop.length, loop.steps)
        elif loop.length != 1:
            kept.append(loop)
    return kept


def over(shape: Shape, tensors: Mapping[str, Shaped], axes: Iterable[int] | None = None, counter: str = "i") -> Nest:
    """Loops over some axes of a shape, by default all, through dense tensors that broadcast against it."""
    steps = {name: strides(tensor.shape, len(shape)) for name, tensor in tensors.items()}
    chosen = range(len(shape)) if axes is None else axes
    return Nest(merged(Loop(shape[a], {name: step[a] for name, step in steps.items()}) for a in chosen), counter)


def across(shape: Shape, tensors: Mapping[str, Shaped], axes: Sequence[int]) -> tuple[Nest, Nest]:
    """A nest over all other axes, and one to put inside it over these."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return over(shape, tensors, others), over(shape, tensors, axes, "j")


def visiting(places: Mapping[str, Array], counter: str = "i") -> Nest:
    """The nest that takes each pointer through its list of offsets. Tables hold only what strides can't say."""
    offsets = np.stack([np.ravel(listed) for listed in places.values()])
    starts = dict(zip(places, offsets[:, 0].tolist(), strict=True))
    loops = []
    while offsets.shape[1] > 1:
        period = _shortest_period(offsets)
        turns = offsets[:, :period] - offsets[:, :1]
        loops.append(Loop(period, dict(zip(places, map(_as_step, turns), strict=True))))
        offsets = offsets[:, ::period]
    return Nest(merged(reversed(loops)), counter, starts)


def _shortest_period(offsets: Array) -> int:
    """The least length such that all stretches of it are the first one, moved."""
    length = offsets.shape[1]
    small = [n for n in range(1, math.isqrt(length) + 1) if length % n == 0]

    def repeats(period: int, limit: int | None = None) -> bool:
        stretches = offsets.reshape(len(offsets), -1, period)[:, :limit, :limit]
        return bool((stretches - stretches[:, :, :1] == stretches[:, :1] - stretches[:, :1, :1]).all())

    periods = sorted({*small[1:], *(length // n for n in small)})
    return next(period for period in periods if repeats(period, limit=64) and repeats(period))


def _as_step(offsets: Array) -> int | Array:
    return int(offsets[1]) if (np.diff(offsets) == offsets[1]).all() else offsets
