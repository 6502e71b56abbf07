"""Convolutions and pools of any rank, layout and type, for the layers that the tuned kernels decline."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import Shape
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.integer_forms import requantized, rescaled
from graphrewrite.generators.c.kernels.general.loops import Loop, Nest, narrowest, strides
from graphrewrite.generators.c.kernels.general.reals import Reals
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.kernels.general.scalars import number, plus, stored
from graphrewrite.generators.c.kernels.general.sums import Fold, sum_of_products
from graphrewrite.generators.c.kernels.long_sums import Total
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.convolution import Convolution, ConvTransposeParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.window import Window


class _InputAxis(NamedTuple):
    length: int
    stride: int
    spacing: int
    """A transposed convolution slides over an input whose elements lie this far apart."""


class _Walk:
    """The loops over outputs and over taps. `at0`, `at1`... are where a tap lies, and `place` is that in x."""

    def __init__(self, layer: Layer[Window], kernel: Shape, groups: int, weights: Shape | None = None) -> None:
        op, x, y = layer.op, layer.inputs[0].shape, layer.outputs[0].shape
        self._layer = layer
        x_steps, y_steps, w_steps = strides(x), strides(y), strides(weights or (1,) * len(x))
        depth, width = op.channels(x) // groups, op.channels(y) // groups
        transposed = isinstance(op, ConvTransposeParameters)
        spacings, moves = (op.strides, (1,) * len(kernel)) if transposed else ((1,) * len(kernel), op.strides)
        sign = -1 if transposed else 1
        names = [f"at{axis}" for axis in range(len(kernel))]
        positions = zip(names, op.spatial(y), op.spatial(y_steps), moves, strides(op.spatial(y)), strict=True)
        by_channel = {"y": op.channels(y_steps), "w": w_steps[0], "channel": 1}
        outer = [
            Loop(x[0], {"x": x_steps[0], "y": y_steps[0]}),
            *(Loop(length, {"y": step, name: move, "position": by}) for name, length, step, move, by in positions),
            Loop(groups, {"x": depth * op.channels(x_steps)} | {name: width * n for name, n in by_channel.items()}),
            Loop(width, by_channel),
        ]
        starts = {name: -sign * before for name, (before, _) in zip(names, op.pads, strict=True)}
        self.outer = Nest([loop for loop in outer if loop.length != 1], "i", starts)
        taps = zip(names, kernel, op.dilations, op.spatial(w_steps), strict=True)
        self.taps = Nest([Loop(size, {name: sign * gap, "w": step}) for name, size, gap, step in taps if size > 1], "t")
        self.depth = Nest([Loop(depth, {"x": op.channels(x_steps), "w": op.channels(w_steps)})] * (depth != 1), "k")
        self.axes = list(map(_InputAxis, op.spatial(x), op.spatial(x_steps), spacings))
        self.x, self.y = f"place + {self.outer.at('x', self.depth)}", self.outer.at("y")

    def kernel(self, fold: Fold) -> Kernel:
        nests: Mapping[str, Any] = {"outer": self.outer, "taps": self.taps, "depth": self.depth, "axes": self.axes}
        body = SOURCES.render("window.c.j2", **nests, **fold._asdict())
        cost = self.outer.size * self.taps.size * (10 + 6 * self.depth.size)
        return routine(self._layer, body, fold.offered, cost=cost)


@kernel(Convolution, priority=-1)
def convolution(layer: Layer[Convolution]) -> Kernel:
    weights = layer.inputs[1].shape
    walk = _Walk(layer, layer.op.spatial(weights), layer.op.groups, weights)
    w_at = walk.outer.at("w", walk.taps, walk.depth)
    return walk.kernel(
        sum_of_products(layer, walk.taps.size * walk.depth.size, walk.x, w_at, walk.y, walk.outer.at("channel"))
    )


@kernel(MaxPoolParameters, priority=-1)
def max_pool(layer: Layer[MaxPoolParameters]) -> Kernel:
    (x,), (y,), qrec = layer.inputs, layer.outputs, qrec_of(layer.inputs, layer.outputs)
    walk = _Walk(layer, layer.op.kernel, layer.op.channels(x.shape))
    if x.dtype.is_integer and y.dtype.is_integer and bool(x.qtype) == bool(y.qtype):
        element, start, kind = f"x[{walk.x}]", number(np.iinfo(x.dtype.numpy).min), c_type(x.dtype.numpy)
        result = requantized("total", qrec.in_q(), qrec.out_q()) if x.qtype else "total"
        finish = f"y[{walk.y}] = ({c_type(y.dtype.numpy)}){result};"
    else:
        reals = Reals(layer, {"x": x, "y": y})
        element, start, kind = reals.read("x", walk.x), reals.number(-math.inf), reals.type
        finish = reals.write("y", walk.y, "total")
    return walk.kernel(
        Fold(f"{kind} total = {start};", f"total = {element} > total ? {element} : total;", finish, {"x": x, "y": y})
    )


@kernel(AveragePoolParameters, priority=-1)
def average_pool(layer: Layer[AveragePoolParameters]) -> Kernel:
    op, (x,), (y,), qrec = layer.op, layer.inputs, layer.outputs, qrec_of(layer.inputs, layer.outputs)
    walk = _Walk(layer, op.kernel, op.channels(x.shape))
    counts = narrowest(np.maximum(op.counts(x.shape), 1))
    count = f"counts[{walk.outer.at('position')}]" if np.ptp(counts) else str(counts.max())
    offered: dict[str, Any] = {"x": x, "y": y, "counts": counts}
    if not op.has_integer_form(qrec):
        reals = Reals(layer, {"x": x, "y": y})
        total = Total("total", reals.type, walk.taps.size)
        finish = reals.write("y", walk.y, f"{total.value} / {count}")
        return walk.kernel(Fold(total.declaration, total.add(reals.read("x", walk.x)), finish, offered))
    zero_point = qrec.in_q().zero_point
    if (rescale := op.rescale(qrec)) and (common := op.common_count(qrec)):
        result = stored(rescaled(f"total * ({common} / {count})", rescale), qrec.out_q())
    elif rescale:
        result = stored(f"rounding_quotient({rescaled('total', rescale)}, {count})", qrec.out_q())
    else:
        result = f"rounding_quotient(total + {count} * {number(zero_point)}, {count})"
    finish = f"y[{walk.y}] = ({c_type(y.dtype.numpy)}){result};"
    return walk.kernel(Fold("int32_t total = 0;", f"total += {plus(f'x[{walk.x}]', -zero_point)};", finish, offered))
