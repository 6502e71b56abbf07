"""Depthwise convolutions, a vector of channels at a time. Integer taps go in pairs, from two rows, to VPMADDWD."""

import numpy as np
from attrs import evolve

from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Line, Span, balanced
from graphrewrite.generators.c.microkernels.portable import c_types, column_uses, depthwise_parameters
from graphrewrite.generators.c.microkernels.records import FLOATS, HALVES, Records, by_channel
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.x86_avx2 import vectors
from graphrewrite.generators.c.targets.x86_avx2.vectors import LANES, RECORD_CHANNELS

_MOST_PIXELS = 8


def vector_depthwise(filters: Filters, line: Line) -> DepthwiseMicrokernel:
    # Each multiple of the channels is packed as a layer of its own, and their records take turns.
    filters = filters.reordered(np.arange(filters.channels).reshape(-1, line.multiplier).T.ravel())
    epilogue, store = vectors.vector_epilogue(filters), vectors.store(filters.result, filters.low, filters.high)
    if filters.rescale is None:
        records, needs = Records(filters, epilogue, RECORD_CHANNELS, 1, FLOATS), [vectors.ADD_PRODUCT]
    else:
        records = Records(_in_pairs(filters), epilogue, RECORD_CHANNELS, 2, HALVES, by_channel)
        needs = [vectors.ADD_PAIRS, vectors.PAIR, epilogue.function]

    def function(span: Span) -> Definition:
        firsts = column_uses(line, span.pixels, range(0, filters.length, 2))
        return vectors.SOURCES.define(
            "depthwise.c.j2",
            f"depthwise_{filters.runs}x{filters.length}_by_{span.pixels}",
            [*needs, store],
            parameters=depthwise_parameters(records),
            filters=filters,
            records=records,
            line=line,
            span=span,
            store=store,
            columns=column_uses(line, span.pixels, range(filters.length)),
            column_pairs={column: {p: tap // 2 for p, tap in uses.items()} for column, uses in firsts.items()},
            **c_types(records),
        )

    cost = 2 * filters.runs * filters.length / LANES + epilogue.cost
    overread = -line.channels % RECORD_CHANNELS * filters.element.itemsize
    pixels = balanced(line.columns, _MOST_PIXELS)
    packed = records.pack(line.multiplier).reshape(line.multiplier, -1, records.size).swapaxes(0, 1)
    return DepthwiseMicrokernel(function, pixels, RECORD_CHANNELS, packed.reshape(-1, records.size), cost, overread)


def _in_pairs(filters: Filters) -> Filters:
    """One run of the taps as they are used: two rows at a time, column by column, and then any last row."""
    channels, paired = filters.channels, filters.runs // 2 * 2
    pairs = filters.weights[:, :paired].reshape(channels, paired // 2, 2, filters.length).swapaxes(2, 3)
    taps = np.hstack([pairs.reshape(channels, -1), filters.weights[:, paired:].reshape(channels, -1)])
    return evolve(filters, weights=np.pad(taps, ((0, 0), (0, taps.shape[1] % 2)))[:, None])
