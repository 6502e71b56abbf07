"""The loop nest of convolutions and fully connected layers, as a `DenseSchedule` lays it out."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from attrs import asdict
from numpy.typing import NDArray

from graphrewrite.core.node import Value
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Kernel, Layer, Passes
from graphrewrite.generators.c.kernels.general.routine import helper_named
from graphrewrite.generators.c.kernels.nests.dense_schedule import DenseSchedule
from graphrewrite.generators.c.microkernels.sums import StreamMicrokernel, Sum
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.linear import FullyConnectedParameters

_SOURCES = Sources(__file__)
_MOST_WAITING = 128
"""The most bytes of a sweep's results that may wait for a `Join`, unless one block has more."""
_TRAILER_BYTES = 16
"""The bytes after a group's records, which keep the next group as aligned as any target asks for."""
_LEFTOVER_COST = 0.1
"""What a shorter block loses, on average, as a share of a whole one."""


class Join(NamedTuple):
    """Results wait in scratch until `micro` adds the layer's last operand to them."""

    sum: Sum
    micro: StreamMicrokernel


def dense_nest(layer: Layer[Any], schedule: DenseSchedule, join: Join | None) -> Kernel:
    """The loop over a tile's pixels that points the microkernel at their windows."""
    geometry, micro, groups = schedule.geometry, schedule.micro, schedule.groups
    exact, reads_first = schedule.takes_any_count, micro.copies_windows or micro.widens_windows
    tiling = geometry.tiling(
        channel_granule=micro.channels if groups == 1 else schedule.filters.channels // groups,
        pixel_granule=1 if exact else micro.pixels,
        beside=beside(layer, join),
    )
    return Kernel(
        Definition.deferred(lambda: _function(layer, schedule, join)),
        [TILE, *tensors(layer, join), WEIGHTS, SCRATCH],
        scratch=scratch_bytes(schedule, join),
        weights=lambda channels: _records(schedule),
        layout=micro.layout if groups == 1 else None,
        tiling=tiling,
        overlap=Overlap(0 if reads_first and not join else micro.pixels) if groups == 1 else None,
        overread=micro.overread,
        cost=schedule.cost(layer.cpu.flash),
        passes=Passes(micro.pixels, schedule.waits(layer.cpu.flash)),
        call_cost=40 + (_LEFTOVER_COST * schedule.block_cost if exact else 0),
    )


def beside(layer: Layer[Any], join: Join | None) -> tuple[int, ...]:
    return (len(layer.inputs) - 1,) if join else ()


def tensors(layer: Layer[Any], join: Join | None) -> list[Value]:
    return [*(layer.inputs[index] for index in (0, *beside(layer, join))), layer.outputs[0]]


def scratch_bytes(schedule: DenseSchedule, join: Join | None) -> int:
    return _scratch(schedule, join)["end"]


def _waiting(schedule: DenseSchedule) -> int:
    """How many pixels may wait for a `Join`."""
    pixels, filters = schedule.micro.pixels, schedule.filters
    block_bytes = pixels * filters.channels * filters.result.itemsize
    return pixels * (max(_MOST_WAITING // block_bytes, 1) if schedule.sweep else 1)


def _scratch(schedule: DenseSchedule, join: Join | None) -> dict[str, int]:
    """Where each part of scratch starts, in bytes. The microkernel's own comes first."""
    filters, micro = schedule.filters, schedule.micro
    run, patches = filters.length * filters.element.itemsize, micro.pixels * filters.runs
    copies = 2 * patches + 1 if schedule.gather == "margined" else patches
    sizes = {
        "padding": run + micro.overread if schedule.geometry.padded else 0,
        "patches": copies * run + micro.overread if schedule.copies else 0,
        "waiting": _waiting(schedule) * filters.channels * filters.result.itemsize if join else 0,
    }
    starts = itertools.accumulate(-(-size // 4) * 4 for size in (micro.scratch, *sizes.values()))
    return dict(zip([*sizes, "end"], starts, strict=True))


def _records(schedule: DenseSchedule) -> NDArray[Any]:
    """A row for each granule of output channels. A group is one granule, which ends with its first input channel."""
    records, groups, depth = schedule.micro.records, schedule.groups, schedule.geometry.in_channels
    if groups == 1:
        return records
    trailers = np.repeat(np.arange(0, depth, depth // groups)[:, None], _TRAILER_BYTES // records.itemsize, axis=1)
    return np.hstack([records.reshape(groups, -1), trailers.astype(records.dtype)])


def _sweeps(schedule: DenseSchedule) -> dict[int, Definition]:
    """The sweeping functions, by the pixels of a block: a whole one, and one for what a row or a call leaves over."""
    micro, sweep = schedule.micro, schedule.sweep
    if sweep is None or micro.sweeping is None:
        return {}
    tails = schedule.tails if schedule.walk == "only_sweeps" else ()
    return {count: micro.sweeping(sweep, count) for count in (micro.pixels, *tails)}


def _function(layer: Layer[Any], schedule: DenseSchedule, join: Join | None) -> Definition:
    micro, swept = schedule.micro, schedule.walk == "only_sweeps"
    shorter = {count: micro.shorter(count) for count in schedule.tails if micro.shorter and not swept}
    sweeps = _sweeps(schedule)
    needs = [*sweeps.values(), *([] if swept else [micro.function]), *shorter.values()]
    if schedule.copies and schedule.geometry.tiled:
        needs += filter(None, [helper_named("copy_bytes")])
    return _SOURCES.define(
        "dense_swept.c.j2" if swept else "dense.c.j2",
        "fully_connected" if isinstance(layer.op, FullyConnectedParameters) else "convolution",
        [*needs, *([join.micro.function] if join else [])],
        **asdict(schedule, recurse=False),
        join=join,
        shorter=shorter,
        sweep=schedule.sweep,
        sweeps=sweeps,
        copies=schedule.copies,
        most_waiting=_waiting(schedule),
        trailer=_TRAILER_BYTES // micro.records.itemsize,
        scratch=_scratch(schedule, join),
        element=c_type(schedule.filters.element),
        inner=c_type(schedule.filters.result),
        beside=c_type(layer.inputs[-1].dtype.numpy),
        result=c_type(layer.outputs[0].dtype.numpy),
        word=c_type(micro.records.dtype),
    )
