"""Microkernels in plain C. They serve `generic`, the layers that a target declines, and as the twins of its own."""

import functools
from typing import Any

from graphrewrite.generators.c.definitions import Sources, stem_of
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import (
    DenseMicrokernel,
    DepthwiseMicrokernel,
    Line,
    Span,
    Sweep,
    balanced,
)
from graphrewrite.generators.c.microkernels.records import BYTES, ENCODINGS, HALF_FLOATS, Encoding, Records
from graphrewrite.generators.c.source import Definition, c_type

_SOURCES = Sources(__file__)
_CHANNELS = 4
_STEP = 4
_MOST_PIXELS_FOR_HALF_FLOATS = 64
"""Layers with more have few of a model's weights and most of its time, so they keep theirs as float32."""


def c_types(records: Records) -> dict[str, str]:
    filters = records.filters
    return {
        "element": c_type(filters.element),
        "result": c_type(filters.result),
        "accumulator": c_type(filters.accumulator),
        "operand": "float" if filters.rescale is None else "int32_t",
        "word": c_type(records.word),
        "unit": c_type(records.encoding.unit),
    }


def dense_parameters(records: Records, sweeping: bool = False) -> list[str]:
    types = c_types(records)
    pointers = ["const {element} *const *runs", "{result} **results", "const {word} *record"]
    if sweeping:
        pointers[:2] = "const {element} *in", "{result} *out"
    count = "int32_t blocks" if sweeping else "int32_t channels"
    return [pointer.format_map(types) for pointer in pointers] + [count, "void *scratch"]


def depthwise_parameters(records: Records, repeating: bool = False) -> list[str]:
    types = c_types(records)
    pointers = ["const {element} **rows", "{result} *out", "const {word} *record"]
    return [pointer.format_map(types) for pointer in pointers] + ["int32_t spans" if repeating else "int32_t channels"]


def dense_encoding(filters: Filters, pixels: int) -> Encoding:
    """The narrowest that holds the weights of a layer with so many pixels."""
    if pixels <= _MOST_PIXELS_FOR_HALF_FLOATS and filters.in_half_floats:
        return BYTES if filters.in_bytes else HALF_FLOATS
    return ENCODINGS[filters.weight_bits]


def dense_twin(
    records: Records, pixels: int, groups: int, copies: bool = False, product: Definition | None = None
) -> Definition:
    """The function of a `DenseMicrokernel` that reads `records`. If it `copies`, its runs go to scratch first.

    `product` is a function that takes the place of C's multiplication.
    """
    return _SOURCES.define(
        "dense.c.j2",
        f"dense_{pixels}x{records.channels}",
        [*records.needs, *([product] if product else [])],
        parameters=dense_parameters(records),
        product=product,
        records=records,
        pixels=pixels,
        copies=copies,
        last_channels=records.filters.channels // groups % records.channels or records.channels,
        **c_types(records),
    )


def depthwise_twin(records: Records, line: Line, span: Span) -> Definition:
    """The function of a `DepthwiseMicrokernel` that reads `records`, whose step is a row of the window."""
    filters = records.filters
    return _SOURCES.define(
        "depthwise.c.j2",
        f"depthwise_{filters.runs}x{filters.length}_by_{span.pixels}",
        records.needs,
        parameters=depthwise_parameters(records),
        records=records,
        line=line,
        span=span,
        uses=column_uses(line, span.pixels, range(filters.length)),
        last_channels=line.channels % records.channels or records.channels,
        **c_types(records),
    )


def sweeping_twin(micro: Definition, records: Records, sweep: Sweep, pixels: int) -> Definition:
    """What `DenseMicrokernel.sweeping` makes, from the plain C of one `micro`."""
    values: dict[str, Any] = {"parameters": dense_parameters(records, sweeping=True), "sweep": sweep, "pixels": pixels}
    return _SOURCES.define(
        "sweep.c.j2", f"{stem_of(micro)}_sweep", micro.needs, micro=micro, **values, **c_types(records)
    )


def repeating_twin(records: Records, line: Line, span: Span) -> Definition:
    """What `DepthwiseMicrokernel.repeating` makes."""
    micro, parameters = depthwise_twin(records, line, span), depthwise_parameters(records, repeating=True)
    values: dict[str, Any] = {"parameters": parameters, "line": line, "span": span, "runs": records.filters.runs}
    return _SOURCES.define(
        "repeat.c.j2", f"{stem_of(micro)}_repeated", micro.needs, micro=micro, **values, **c_types(records)
    )


def column_uses(line: Line, pixels: int, taps: range) -> dict[int, dict[int, int]]:
    """For each input column that a span covers, from left to right: the pixels that read it, each with its tap."""
    uses: dict[int, dict[int, int]] = {}
    for pixel in range(pixels):
        for tap in taps:
            uses.setdefault(line.column(pixel, tap), {})[pixel] = tap
    return dict(sorted(uses.items()))


def portable_dense(
    filters: Filters,
    pixels: int,
    groups: int,
    most_pixels: int = 2,
    step: int = _STEP,
    product: Definition | None = None,
) -> DenseMicrokernel:
    """The default tile suits cores with 14 registers as well as larger ones."""
    encoding = dense_encoding(filters, pixels)
    pixels = balanced(pixels, most_pixels)
    channels = balanced(filters.channels // groups, _CHANNELS * most_pixels // pixels)
    records = Records(filters, portable_epilogue(filters), channels, step, encoding)
    per_position = 2 * pixels * channels + pixels + channels + (pixels + 2) / step
    cost = filters.runs * filters.length * per_position + pixels * channels * records.epilogue.cost
    function = functools.partial(dense_twin, records, groups=groups, product=product)
    packed = records.pack(groups)
    return DenseMicrokernel(function(pixels), pixels, channels, packed, records, cost, shorter=function)


def portable_depthwise(filters: Filters, line: Line, most_pixels: int = 4) -> DepthwiseMicrokernel:
    pixels = balanced(line.columns, most_pixels)
    channels = 1 << (most_pixels // pixels).bit_length() - 1 if line.multiplier == 1 else 1
    records = Records(filters, portable_epilogue(filters), channels, filters.length, ENCODINGS[filters.weight_bits])
    loads = filters.length + len(column_uses(line, pixels, range(filters.length))) + 4 / channels
    cost = filters.runs * (2 * filters.length + loads / pixels) + records.epilogue.cost
    return DepthwiseMicrokernel(
        functools.partial(depthwise_twin, records, line), pixels, channels, records.pack(), cost
    )
