"""Matrix products whose second factor varies, as in attention.

The tile's rows are the matrices of a batch, its columns the rows of the first factor, and its channels the columns of
the second.
"""

import math
from typing import NamedTuple

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import TILE, Argument, Kernel, kernel
from graphrewrite.generators.c.kernels.general.products import Product
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.kernels.general.sums import sum_of_products
from graphrewrite.generators.c.kernels.tiled.views import View, Viewed
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Box
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters


class TiledProduct(NamedTuple):
    tiling: Viewed
    parameters: list[str]
    depth_stride: str
    """C for the distance between the terms of a column of `w`."""
    column_stride: str
    next_matrix: str
    """C that moves the pointers on."""


def tiled_product(layer: Product) -> TiledProduct:
    require(layer.tiled and len(layer.inputs) == 2, "it is not for a cluster, or has a bias")
    (x, w), (y,) = layer.inputs, layer.outputs
    transposed = isinstance(layer.op, FullyConnectedParameters)
    require(not transposed or w.data is None, "its weights are constants")
    require(min(x.rank, w.rank) > 1 and x.size and y.size, "it has no two matrices")
    require(not any(each.per_channel for each in (x, w, y)), "it has a scale for each channel")
    depth, width, shared = x.shape[-1], y.shape[-1], math.prod(w.shape[:-2]) == 1
    height = math.prod(y.shape[:-1]) if shared else y.shape[-2]
    images = y.size // (height * width)
    x_images, w_images = x.size // (height * depth), w.size // (depth * width)
    require({x_images, w_images} <= {1, images}, "its factors are broadcast along some axes and not others")
    x_follows, w_follows = (Axis.ROWS if count > 1 else None for count in (x_images, w_images))
    rows = View(Box(x_images, height, depth), (x_follows, Axis.COLUMNS, None))
    columns = View(Box(w_images, depth, width), (w_follows, None, Axis.CHANNELS))
    strides = ["tile->beside_pixel_stride", "1"]
    if transposed:
        columns = columns._replace(size=Box(1, width, depth), follows=(None, Axis.CHANNELS, None))
        strides.reverse()
    pointers = [f"const {c_type(x.dtype.numpy)} *x", f"const {c_type(w.dtype.numpy)} *w", f"{c_type(y.dtype.numpy)} *y"]
    tiling = Viewed(rows.size, Box(images, height, width), operands={0: rows, 1: columns})
    moves = ["x += tile->in_row_stride"] * (x_images > 1) + ["w += tile->beside_row_stride"] * (w_images > 1)
    next_matrix = ", ".join([*moves, "y += tile->out_row_stride"])
    return TiledProduct(tiling, ["const tile_t *tile", *pointers], strides[0], strides[1], next_matrix)


@kernel(MatMulParameters, FullyConnectedParameters, priority=1, takes=lambda op, qrec: False)
def product(layer: Product) -> Kernel:
    tiling, parameters, depth_stride, column_stride, next_matrix = tiled_product(layer)
    depth, (y,) = tiling.input.channels, layer.outputs
    x_at, w_at = f"row * {depth} + k", f"k * {depth_stride} + column * {column_stride}"
    fold = sum_of_products(layer, depth, x_at, w_at, "row * tile->out_pixel_stride + column", "0")
    body = SOURCES.render("tiled_product.c.j2", depth=depth, next_matrix=next_matrix, **fold._asdict())
    arguments: list[Argument] = [TILE, *layer.inputs, y]
    per_term = 16 if layer.qrec.quantized and layer.op.wide(layer.qrec) else 7
    cost = y.size * (30 + per_term * depth)
    return Kernel(function("product", parameters, body), arguments, tiling=tiling, cost=cost)
