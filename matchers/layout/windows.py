"""Window operators in the form that a target needs."""

import math

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.node import Permuted, Value, qrec_of
from graphrewrite.core.target import Needs
from graphrewrite.core.types import Layout
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.window import Window

UNIT_AXIS = {"kernel": 1, "strides": 1, "dilations": 1, "pads": (0, 0), "counted_pads": (0, 0)}
"""What each attribute of a window says about a spatial axis of length 1."""


class ReshapeInsertion(Matcher):
    """Brings a window operator to the target's layout and rank, with a reshape wherever no data has to move."""

    group = "layout"
    pattern = "y := Window(*operands, node=layer)"
    example_needs = Needs(layout=Layout.NHWC, window_rank=2)

    def replace(self, layer: Window, operands: tuple[Value, ...], y: Value) -> Value:
        if self.needs.layout is layer.layout.other:
            perm = layer.layout.perm_to(layer.layout.other, y.rank)
            other = layer.permuted(perm, qrec_of(operands, [y]))
            if other is None:
                raise Declined("it has no form in the target's layout")
            return transposed(_applied(other, operands), inverse(perm))
        require(len(layer.strides) < (self.needs.window_rank or 0), "it has the layout and rank that the target needs")
        return reshaped(_with_another_axis(layer, operands, first=self.needs.dispatches), y.shape)

    def examples(self, build: Builder) -> Examples:
        yield conv(build.input(1, 3, 6, 6), build.weights(4, 3, 2, 2), build.weights(4), pads=1)
        yield conv(build.input(1, 3, 9), build.weights(4, 3, 2), dilations=2)
        yield pool(MaxPoolParameters, build.input(1, 8, 3), 2, layout=Layout.NHWC)


def _applied(form: Permuted, operands: tuple[Value, ...]) -> Value:
    return form.node(*(transposed(x, perm) if perm else x for x, perm in zip(operands, form.operands, strict=True)))


def _with_another_axis(layer: Window, operands: tuple[Value, ...], first: bool) -> Value:
    """A runtime's kernels run along the last axis. In C, the old axes stay the rows that stripes and tiles cut."""
    rank = operands[0].rank
    axes = layer.layout.spatial_axes(rank)
    at, place = (axes[0], 0) if first else (axes[-1] + 1, len(axes))
    settings = {name: old for name, old in layer.attributes.items() if name in UNIT_AXIS and old}
    longer = {name: (*old[:place], UNIT_AXIS[name], *old[place:]) for name, old in settings.items()}
    return layer.but(**longer)(
        *(reshaped(x, (*x.shape[:at], 1, *x.shape[at:])) if x.rank == rank else x for x in operands)
    )


class ConvToFullyConnected(Matcher):
    """A convolution whose one window covers its whole input is a fully connected layer."""

    group = "lower"
    pattern = "y := Conv(x, const(weights), maybe(bias), node=layer)"

    def replace(self, x: Value, weights: Value, bias: Value | None, layer: ConvParameters, y: Value) -> Value:
        require(x.shape[1:] == weights.shape[1:] and not layer.padded, "its window isn't its whole input")
        matrix = reshaped(weights, (weights.shape[0], math.prod(weights.shape[1:])))
        rows = y.shape[:-1] if layer.layout is Layout.NHWC else y.shape[:1]
        node = FullyConnectedParameters(qtype=layer.qtype, dtype=layer.dtype)
        return reshaped(node(reshaped(x, (*rows, matrix.shape[1])), matrix, bias), y.shape)

    def examples(self, build: Builder) -> Examples:
        yield conv(build.input(1, 4, 5, 3), build.weights(6, 4, 5, 3), build.weights(6), layout=Layout.NHWC)
        yield conv(build.input(2, 3, 1, 1), build.weights(6, 3, 1, 1))
