"""What targets share of Winograd's F(4x4, 3x3), which takes 36 products for a patch of 16 outputs rather than 144.

Inputs and weights are polynomials, evaluated at 0, a, -a, b, -b and infinity. For int8 the points are whole numbers and
every step is exact: the values fit 16 bits, and the sums come out 576 times too large, modulo 2 ** 32.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import Kernel, KernelTable, Layer
from graphrewrite.generators.c.kernels.nests.dense import residual_parts
from graphrewrite.generators.c.kernels.nests.dense_nest import Join
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.kernels.nests.weights_in_ram import may_copy_weights
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.residual import ResidualParameters

_SOURCES = Sources(__file__)
PATCH, WINDOW = 4, 6
EXACT_BITS = 26
"""Of the 32 bits of a sum, the factor of 576 takes six."""
_WHOLE_POINTS = 1, 2
_FLOAT_POINTS = 0.625, 1.5
"""Floats hold them and their powers exactly, and they magnify rounding errors less than whole ones."""
_WHOLE_SCALES = np.array([24, 24, 24, 24, 24, 6])
"""They make the weights whole. The last would overflow at 24, so the interpolation multiplies its sums by 4."""


def add_winograd(
    table: KernelTable, build: Callable[[Layer[Any], Geometry, Filters, Join | None], Kernel], spends_flash: bool
) -> None:
    """Offers `build` the 3x3 convolutions, with or without a residual, that run on whole tensors."""

    def kernel(layer: Layer[Any]) -> Kernel:
        require(layer.spare_flash or not spends_flash, "its weights would take eight times the flash")
        require(not (layer.small_code or layer.codebook), "flash is short")
        require(not (layer.striped or layer.tiled or layer.partial), "it runs only on whole tensors")
        require(layer.inputs[1].shape[1:] == (3, 3, layer.inputs[0].shape[-1]), "it is not 3x3, or it has groups")
        if isinstance(layer.op, ResidualParameters):
            geometry, filters, join = residual_parts(layer)
        else:
            geometry, filters, join = Geometry.of_window(layer, (3, 3)), filters_of(layer), None
        plain = all(slide.stride == slide.dilation == 1 for slide in (geometry.rows, geometry.columns))
        require(plain, "it has a stride or a dilation")
        return build(layer, geometry, filters, join)

    table.add(ConvParameters, fused=True)(may_copy_weights(kernel))
    table.add(ResidualParameters)(may_copy_weights(kernel))


def patches_of(geometry: Geometry) -> tuple[int, int]:
    """How many there are, down and across."""
    return -(-geometry.rows.outputs // PATCH), -(-geometry.columns.outputs // PATCH)


def is_narrow(filters: Filters) -> bool:
    """Whether the values of integer inputs and weights fit 16 bits."""
    return bool(filters.element == np.int8 and filters.usual and filters.weight_bits <= 8)


def evaluated_weights(filters: Filters) -> NDArray[Any]:
    """Output channels by the 36 places by input channels."""
    finite = np.array([0, *(sign * point for point in _points(filters) for sign in (1, -1))])
    divisors = np.prod(finite[:, None] - finite + np.eye(len(finite)), axis=1)
    matrix = np.vstack([np.vander(finite, 3, increasing=True) / divisors[:, None], [0, 0, 1]])
    if filters.rescale:
        matrix = np.rint(matrix * _WHOLE_SCALES[:, None]).astype(np.int32)
    taps = filters.weights.reshape(filters.channels, 3, 3, -1)
    weights = np.einsum("ir,jt,crtk->cijk", matrix, matrix, taps, optimize=True)
    return np.asarray(weights.reshape(filters.channels, WINDOW**2, -1).astype(filters.weights.dtype))


def transforms(filters: Filters, values: str, sums: str, needs: Sequence[Definition] = ()) -> dict[str, Any]:
    """The functions `evaluate` and `interpolate`, for one row or column of a patch, on these C types."""
    shared: dict[str, Any] = {"points": _points(filters), "whole": filters.rescale is not None}
    return {
        step: _SOURCES.define("winograd.c.j2", f"winograd_{step}", needs, step=step, type=c_type, **shared)
        for step, c_type in (("evaluate", values), ("interpolate", sums))
    }


def _points(filters: Filters) -> tuple[float, float]:
    return _WHOLE_POINTS if filters.rescale else _FLOAT_POINTS
