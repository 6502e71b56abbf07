"""The tiling of kernels whose tensors are not just a window and an output."""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import Factory, frozen

from graphrewrite.generators.c.tiling import Axis, Box, Windowed


class View(NamedTuple):
    """A tensor as it lies in memory, and the part of it that a tile needs."""

    size: Box
    follows: tuple[Axis | None, ...]
    """For each of its axes, the output's axis that has the same indices. A tile needs all of any other."""
    per_image: bool = True
    """Whether it has such a box for each image of the output, or one for all."""


@frozen
class Viewed(Windowed):
    """Operand 0 has the tile's `in_` strides, the results its `out_` strides, and another view its `beside_` strides.

    Such a kernel never runs on whole tensors. A layer whose smallest tile is too large takes the untiled kernel.
    """

    operands: Mapping[int, View] = Factory(dict)
    results: Mapping[int, View] = Factory(dict)
    channel_cost: float = 0
    """The cycles that a call spends on each channel of each row, however few columns it computes."""
    pixel_cost: float = 0
    """And on each pixel, however few channels."""
