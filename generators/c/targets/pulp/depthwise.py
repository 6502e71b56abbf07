"""Depthwise convolutions, four channels of one pixel at a time.

A word of the input has one tap of four channels, but a dot product needs four taps of one channel, so four words are
transposed in registers.
"""

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import Kernel, Layer
from graphrewrite.generators.c.kernels.tiled.depthwise import over_taps, tap_parameters, taps_of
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


def depthwise(layer: Layer[ConvParameters]) -> Kernel:
    geometry, filters = taps_of(layer)
    require(geometry.channels == geometry.in_channels, "it multiplies its channels")
    require(filters.element == filters.result == np.int8, "it is not int8")
    records = records_of(filters, LANES, geometry.pixels, _word)
    groups, rest = divmod(filters.length, LANES)
    loads = filters.length * ((filters.length > _MOST_HELD_TAPS) + (filters.channels % LANES > 0) * 0.75)
    steps = -(-filters.length // LANES) * 4 * (records.encoding.bits == 4)
    record_cycles = 22 * groups + (0, 9, 12, 22)[rest] + loads + steps + LANES * finishing_cycles(records, 1) + 20
    packed = records.pack()
    return over_taps(layer, geometry, _microkernel(records), records, packed, len(packed) * record_cycles)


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
    parameters = tap_parameters(records)
    twin = SOURCES.define(
        "depthwise_twin.c.j2", f"depthwise_{taps}_taps", records.needs, records=records, parameters=parameters
    )
    return function(twin, parameters, "depthwise.S.j2", records=records, saved=registers.saved, **values)
