"""Depthwise convolutions on tiles. The microkernel reads each tap where it lies, through a pointer."""

from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import TILE, WEIGHTS, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import SOURCES
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.portable import c_types
from graphrewrite.generators.c.microkernels.records import ENCODINGS, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.convolution import ConvParameters

_MOST_TAPS = 81
"""The microkernel has a statement for each."""
_TAP_COST, _OUTPUT_COST = 6, 12


@kernel(ConvParameters, fused=True, priority=2, takes=lambda op, qrec: False)
def depthwise(layer: Layer[ConvParameters]) -> Kernel:
    require(layer.tiled, "it is not for a cluster")
    require(not layer.cpu.microkernels.depthwise, "the target's own microkernels are quicker, even through scratch")
    geometry, filters = taps_of(layer)
    require(filters.length <= _MOST_TAPS, "its window is too large to unroll")
    records = Records(filters, portable_epilogue(filters), 1, filters.length, ENCODINGS[filters.weight_bits])
    multiplier = geometry.channels // geometry.in_channels
    values: dict[str, Any] = {"records": records, "multiplier": multiplier, **c_types(records)}
    values["parameters"] = tap_parameters(records)
    micro = SOURCES.define("tiled_taps.c.j2", f"depthwise_{filters.length}_taps", records.needs, **values)
    cost = filters.channels * (_TAP_COST * filters.length + records.epilogue.cost + _OUTPUT_COST)
    return over_taps(layer, geometry, micro, records, records.pack().reshape(geometry.in_channels, -1), cost)


def taps_of(layer: Layer[ConvParameters]) -> tuple[Geometry, Filters]:
    """The filters have one run, of all taps."""
    require(layer.op.is_depthwise(layer.inputs[1].shape), "it is not depthwise")
    geometry, filters = Geometry.of_window(layer, layer.inputs[1].shape[1:-1]), filters_of(layer)
    return geometry, evolve(filters, weights=filters.weights.reshape(filters.channels, 1, -1))


def tap_parameters(records: Records) -> list[str]:
    """A microkernel computes `channels` outputs of neighbouring pixels. `taps` point at the inputs of the first."""
    pointers = "const {element} *const *taps", "{result} *out", "const {word} *records"
    counts = (f"int32_t {name}" for name in ("channels", "pixels", "in_step", "out_step"))
    return [*(pointer.format_map(c_types(records)) for pointer in pointers), *counts]


def over_taps(
    layer: Layer[ConvParameters],
    geometry: Geometry,
    micro: Definition,
    records: Records,
    packed: NDArray[Any],
    pixel_cost: float,
) -> Kernel:
    """The kernel that calls such a microkernel, which reads the channels of whole records."""
    filters, spare = records.filters, -geometry.in_channels % records.channels
    nest = SOURCES.define(
        "tiled_depthwise.c.j2", "depthwise", [micro], geometry=geometry, micro=micro, **c_types(records)
    )
    padding = np.full(geometry.in_channels + spare, filters.padding, filters.element)
    granule = records.channels * geometry.channels // geometry.in_channels
    return Kernel(
        nest,
        [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS, padding if geometry.padded else "NULL"],
        weights=lambda channels: packed,
        tiling=geometry.tiling(channelwise=True, channel_granule=granule),
        overread=spare,
        cost=geometry.pixels * pixel_cost,
    )
