"""3x3 convolutions by Winograd's F(4x4, 3x3), with the channels of a patch side by side in vectors."""

from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Kernel, Layer
from graphrewrite.generators.c.kernels.nests import winograd
from graphrewrite.generators.c.kernels.nests.dense_nest import Join
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.kernels.nests.winograd import PATCH, WINDOW
from graphrewrite.generators.c.microkernels.epilogue import Epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import Sweep, balanced
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.targets.x86_avx2 import dense, vectors
from graphrewrite.generators.c.targets.x86_avx2.vectors import LANES, RECORD_CHANNELS

_MOST_PATCHES = 8
"""The most patches that go through the products together."""
_LEAST_PATCHES = 4
_MOST_FILTERS = 128 * 128
"""The most input channels times output channels, since the weights grow fourfold and have to stay in the cache."""
_TRANSFORM_COST = 300 / LANES
"""Instructions for one channel of a patch, on the way in or out."""
_WORTHWHILE = 0.75


def convolution(layer: Layer[Any], geometry: Geometry, filters: Filters, join: Join | None) -> Kernel:
    down, across = winograd.patches_of(geometry)
    depth, channels = (round_up(count, RECORD_CHANNELS) for count in (filters.length, filters.channels))
    per_filter = dense.COST_PER_MAC * filters.length * channels
    cost = down * across * (WINDOW**2 * per_filter + _TRANSFORM_COST * (depth + channels))
    require(cost < _WORTHWHILE * geometry.pixels * filters.runs * per_filter, "it would save too little")
    require(
        down * across >= _LEAST_PATCHES and depth * channels <= _MOST_FILTERS and _is_exact(filters),
        "it is too small, too large or not exact",
    )

    patches, epilogue = balanced(down * across, _MOST_PATCHES), vectors.vector_epilogue(filters)
    product, products = dense.product(_evaluated(filters), patches, Sweep((0,), depth, channels, channels))
    ends = _output_stage(filters, epilogue)
    store = vectors.store(filters.result, filters.low, filters.high)
    integer_needs = [vectors.WIDEN_TO_HALVES, epilogue.function] if filters.rescale else []
    types = ("halves", "naturals") if filters.rescale else ("floats", "floats")
    steps = winograd.transforms(filters, *types, needs=[vectors.VECTORS, *integer_needs[:1]])
    values_bytes = WINDOW**2 * patches * depth * (2 if filters.rescale else 4)
    function = vectors.SOURCES.define(
        "winograd.c.j2",
        "winograd",
        [product, store, *integer_needs, *steps.values(), *([join.micro.function] if join else [])],
        geometry=geometry,
        filters=filters,
        **steps,
        across=across,
        patches=patches,
        depth=depth,
        channels=channels,
        product=product,
        product_size=products.size // WINDOW**2,
        values_bytes=values_bytes,
        epilogue=epilogue.function,
        end_size=ends.shape[1],
        store=store,
        join=join,
        beside=c_type(layer.inputs[-1].dtype.numpy),
        stored=c_type(layer.outputs[0].dtype.numpy),
        element=c_type(filters.element),
        result=c_type(filters.result),
        word=c_type(products.dtype),
    )
    weights = np.concatenate([products.ravel(), ends.ravel().astype(products.dtype)])[None]
    beside = (len(layer.inputs) - 1,) if join else ()
    return Kernel(
        function,
        [TILE, *(layer.inputs[index] for index in (0, *beside)), layer.outputs[0], WEIGHTS, SCRATCH],
        scratch=dense.CACHE_LINE + values_bytes + (WINDOW**2 * patches + PATCH**2) * channels * 4,
        weights=lambda _: weights,
        tiling=geometry.tiling(channel_granule=filters.channels, beside=beside),
        overread=(depth - filters.length) * filters.element.itemsize,
        cost=cost,
    )


def _is_exact(filters: Filters) -> bool:
    """Whether it gives the same integers."""
    if filters.rescale is None:
        return bool(np.isfinite(filters.weights).all()) and not _on_binary_steps(filters.weights)
    unbiased = evolve(filters, bias=np.zeros_like(filters.bias))
    return winograd.is_narrow(filters) and unbiased.sums_fit(winograd.EXACT_BITS)


def _on_binary_steps(weights: NDArray[Any]) -> bool:
    """Whether floats are 8-bit integers times a power of two for each channel, as in many QONNX models.

    Their plain sums are exact and often at a quantizer's ties, which the least error would tip.
    """
    _, exponents = np.frexp(np.abs(weights).max(axis=(1, 2), keepdims=True))
    steps = np.ldexp(weights, 8 - exponents)
    return np.array_equal(steps, np.rint(steps))


def _evaluated(filters: Filters) -> Filters:
    """A filter for each of the 36 places and each channel, whose count is filled up to whole records."""
    weights = np.pad(winograd.evaluated_weights(filters), [(0, -filters.channels % RECORD_CHANNELS), (0, 0), (0, 0)])
    weights = weights.swapaxes(0, 1).reshape(-1, 1, filters.length)
    element, result = map(np.dtype, ("int16", "int32") if filters.rescale else ("float32", "float32"))
    bias = np.zeros(len(weights), filters.bias.dtype)
    return Filters(weights.astype(result), bias, element, result, -np.inf, np.inf, rescale=filters.rescale)


def _output_stage(filters: Filters, epilogue: Epilogue) -> NDArray[Any]:
    """A row for each record: its biases, and then the words of `epilogue`."""
    columns = np.pad(
        np.column_stack([filters.bias, epilogue.words]), [(0, -filters.channels % RECORD_CHANNELS), (0, 0)]
    )
    return (
        columns.reshape(-1, RECORD_CHANNELS, columns.shape[1])
        .swapaxes(1, 2)
        .reshape(-1, columns[:RECORD_CHANNELS].size)
    )
