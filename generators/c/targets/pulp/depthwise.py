"""Depthwise convolutions, four channels of one pixel at a time.

A word of the input has one tap of four channels, but a dot product needs four taps of one channel, so four words are
transposed in registers. The microkernel reads each tap where it lies, through a pointer, so it suits any window.
"""

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import TILE, WEIGHTS, Kernel, Layer
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.records import Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.pulp.common import (
    LANES,
    SOURCES,
    Registers,
    Word,
    finishing_cycles,
    function,
    in_order,
    records_of,
)
from graphrewrite.ops.convolution import ConvParameters

_MOST_HELD_TAPS = 9
"""So many pointers stay in registers."""
_PARAMETERS = (
    "const int8_t *const *taps",
    "int8_t *out",
    "const int32_t *records",
    *(f"int32_t {name}" for name in ("channels", "pixels", "in_step", "out_step")),
)


def depthwise(layer: Layer[ConvParameters]) -> Kernel:
    require(layer.op.is_depthwise(layer.inputs[1].shape), "it is not depthwise")
    geometry = Geometry.of_window(layer, layer.inputs[1].shape[1:-1])
    require(geometry.channels == geometry.in_channels, "it multiplies its channels")
    filters = filters_of(layer)
    require(filters.element == filters.result == np.int8, "it is not int8")
    filters = evolve(filters, weights=filters.weights.reshape(filters.channels, 1, -1))
    records = records_of(filters, LANES, _word)
    micro = _microkernel(records)
    nest = SOURCES.define("depthwise.c.j2", "depthwise", [micro], geometry=geometry, micro=micro)
    padding = np.full(filters.channels + -filters.channels % LANES, filters.padding, np.int8)
    groups, rest = divmod(filters.length, LANES)
    loads = filters.length * ((filters.length > _MOST_HELD_TAPS) + (filters.channels % LANES > 0) * 0.75)
    steps = -(-filters.length // LANES) * 4 * (records.encoding.bits == 4)
    record_cycles = 22 * groups + (0, 9, 12, 22)[rest] + loads + steps + LANES * finishing_cycles(filters) + 20
    packed = records.pack()
    return Kernel(
        nest,
        [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS, padding if geometry.padded else "NULL"],
        weights=lambda channels: packed,
        tiling=geometry.tiling(channelwise=True, channel_granule=LANES),
        overread=-filters.channels % LANES,
        cost=geometry.pixels * len(packed) * record_cycles,
    )


def _word(channel: int, taps: int) -> Word:
    """One or two last taps are not worth transposing, so their weights lie in the lanes where their inputs are."""
    if taps > 2:
        return in_order(channel, taps)
    lanes = [channel] if taps == 1 else [channel % 2, channel % 2 + 2]
    return [Cell(channel, lanes.index(lane)) if lane in lanes else None for lane in range(LANES)]


def _microkernel(records: Records) -> Definition:
    taps = records.filters.length
    held = taps <= _MOST_HELD_TAPS
    registers = Registers("a1", "a2", "a3", "a4", *([] if held else ["a0", "a5"]))
    values = {
        "sums": [registers.take(1) for _ in range(LANES)],
        "x": registers.take(LANES + 1),
        "w": registers.take(2),
        "picks": registers.take(3),
        "pointers": registers.take(taps * held),
    }
    twin = SOURCES.define(
        "depthwise_twin.c.j2", f"depthwise_{taps}_taps", records.needs, records=records, parameters=_PARAMETERS
    )
    return function(twin, _PARAMETERS, "depthwise.S.j2", records=records, saved=registers.saved, **values)
