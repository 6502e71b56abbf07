"""Gathers and scatters. An index outside its axis gathers the first slice, scatters nothing, and fails the run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters
from graphrewrite.core.types import Shape
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.copy import Piece, copy, overlap_of_update, positions, rearrangement
from graphrewrite.generators.c.kernels.general.loops import Loop, Nest, merged, strides
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.kernels.general.scalars import loaded, storable
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.indexing import (
    GatherElementsParameters,
    GatherNDParameters,
    GatherParameters,
    Scatter,
    ScatterElementsParameters,
    ScatterNDParameters,
)


class _Access(NamedTuple):
    """At each turn of the nest, a few indices pick a run of x. The runs lie end to end in `slices`."""

    nest: Nest
    axes: Sequence[tuple[int, int]]
    """The length and the stride of each axis of x that is indexed."""
    run: int


def _access(turns: Shape, x_steps: Shape, index_steps: Shape, x: Shape, axes: range, run: int) -> _Access:
    steps = zip(x_steps, index_steps, strides(turns), strict=True)
    loops = [
        Loop(n, {"x": a, "indices": b * len(axes), "slices": c * run})
        for n, (a, b, c) in zip(turns, steps, strict=True)
    ]
    return _Access(Nest(merged(loops)), [(x[axis], math.prod(x[axis + 1 :])) for axis in axes], run)


def _along_axis(x: Shape, indices: Shape, axis: int) -> _Access:
    turns = (math.prod(x[:axis]), math.prod(indices))
    return _access(turns, (math.prod(x[axis:]), 0), (0, 1), x, range(axis, axis + 1), math.prod(x[axis + 1 :]))


def _elements(x: Shape, indices: Shape, axis: int) -> _Access:
    return _access(indices, with_length(strides(x), axis, 0), strides(indices), x, range(axis, axis + 1), 1)


def _slices(x: Shape, indices: Shape, batch: int = 0) -> _Access:
    turns, last = indices[:-1], batch + indices[-1]
    x_steps = strides(x)[:batch] + (0,) * (len(turns) - batch)
    return _access(turns, x_steps, strides(turns), x, range(batch, last), math.prod(x[last:]))


@kernel(GatherParameters, GatherElementsParameters, GatherNDParameters, priority=1)
def constant_gather(layer: Layer[Parameters]) -> Kernel:
    return rearrangement(layer, layer.op, [0])


@kernel(GatherParameters, priority=1)
def tied_gather(layer: Layer[GatherParameters]) -> Kernel:
    """Looks rows of an embedding up in the records of the fully connected layer that has it as its weights."""
    (x, indices), (y,), tied = layer.inputs, layer.outputs, layer.tied
    if not (tied and tied.layout and tied.weights and layer.op.axis == 0):
        raise Declined("no other layer stores its rows")
    layout, rows = tied.layout, x.array.reshape(x.shape[0], -1)
    depth, records = rows.shape[1], tied.weights(range(rows.shape[1]))
    same = x.dtype.numpy != np.float16 and np.array_equal(layout.filters.weights[:, 0, :depth], rows)
    require(same, "the records hold other numbers")
    types = {"element": c_type(x.dtype.numpy), "unit": c_type(layout.encoding.unit)}
    body = SOURCES.render("gather_packed.c.j2", layout=layout, depth=depth, count=indices.size, **types)
    offered: dict[str, Any] = {"records": records, "indices": indices, "slices": y}
    return routine(layer, body, offered, needs=layout.encoding.helpers, can_fail=True, cost=4 * y.size)


@kernel(GatherParameters)
def gather(layer: Layer[GatherParameters]) -> Kernel:
    return _gather(layer, _along_axis(*_shapes(layer), layer.op.axis))


@kernel(GatherElementsParameters)
def gather_elements(layer: Layer[GatherElementsParameters]) -> Kernel:
    return _gather(layer, _elements(*_shapes(layer), layer.op.axis))


@kernel(GatherNDParameters)
def gather_slices(layer: Layer[GatherNDParameters]) -> Kernel:
    return _gather(layer, _slices(*_shapes(layer), layer.op.batch_dims))


@kernel(Scatter, priority=1)
def constant_scatter(layer: Layer[Scatter]) -> Kernel:
    (x, indices, updates), (y,) = layer.inputs, layer.outputs
    require(indices.data is not None and layer.op.reduction == "none", "it is not a copy to constant places")
    targets = positions(y)[layer.op.places(x.shape, indices.array)]
    return copy(layer, [Piece(updates, positions(updates), y, targets)], updating=True)


@kernel(ScatterElementsParameters)
def scatter_elements(layer: Layer[ScatterElementsParameters]) -> Kernel:
    return _scatter(layer, _elements(*_shapes(layer), layer.op.axis))


@kernel(ScatterNDParameters)
def scatter_slices(layer: Layer[ScatterNDParameters]) -> Kernel:
    return _scatter(layer, _slices(*_shapes(layer)))


def _shapes(layer: Layer[Any]) -> tuple[Shape, Shape]:
    return layer.inputs[0].shape, layer.inputs[1].shape


def _gather(layer: Layer[Any], access: _Access) -> Kernel:
    (x, indices), (y,) = layer.inputs, layer.outputs
    require(x.size, "there is nothing to gather from")
    body = SOURCES.render("gather.c.j2", **access._asdict(), item=x.dtype.numpy.itemsize)
    cost = 10 * indices.size + y.type.nbytes * layer.cpu.copy_cost
    return routine(layer, body, {"x": x, "indices": indices, "slices": y}, can_fail=True, cost=cost)


def _scatter(layer: Layer[Scatter], access: _Access) -> Kernel:
    (x, indices, updates), (y,) = layer.inputs, layer.outputs
    body = SOURCES.render(
        "scatter.c.j2",
        **access._asdict(),
        reduction=layer.op.reduction,
        bytes=x.type.nbytes,
        is_float=x.dtype.is_float,
        element=c_type(x.dtype.numpy),
        read=lambda element: loaded(element, x.dtype),
        storable=lambda value: storable(value, x.dtype),
    )
    offered = {"x0": x, "indices": indices, "slices": updates, "y0": y}
    cost = 10 * indices.size + 4 * updates.size
    return routine(layer, body, offered, overlap=overlap_of_update(layer), can_fail=True, cost=cost)
