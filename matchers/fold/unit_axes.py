"""TFLite has no one-dimensional windows, so its converter puts two reshapes around each. These rules join them."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.matchers.analysis.padding import joined_pads
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.arithmetic import Binary
from graphrewrite.ops.binary import mul
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.movement import PadParameters, pad, reshape


class PadAcrossReshapeIntoConv(Matcher):
    """A sequence's border of zeros is the padding of the convolution that reads it as an image of one row."""

    group = "fold"
    pattern = "Conv(image := Reshape(padded := Pad(x, node=border), shared=True), *weights, node=layer)"

    def replace(
        self,
        x: Value,
        border: PadParameters,
        padded: Value,
        image: Value,
        layer: ConvParameters,
        weights: tuple[Value, ...],
    ) -> Value:
        require(border.value == 0, "the border isn't zero")
        added = [a for a in range(image.rank) if (*padded.shape[:a], 1, *padded.shape[a:]) == image.shape]
        require(added, "the reshape does more than add an axis")
        axis = added[-1]
        raised = border.but(pads=(*border.pads[:axis], (0, 0), *border.pads[axis:]))
        return layer.but(pads=joined_pads(raised, layer))(reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])), *weights)

    def examples(self, build: Builder) -> Examples:
        causal = pad(build.input(1, 6, 3), [(0, 0), (2, 0), (0, 0)])
        yield conv(reshape(causal, [1, 1, 8, 3]), build.weights(4, 1, 3, 3), layout=Layout.NHWC)


class QuantizedConstantBeforeReshape(Matcher):
    """reshape(x) * c = reshape(x * c) on integers, for any elementwise operator and a constant for each channel."""

    group = "fold"
    pattern = "y := Binary(Reshape(x), const(constant), node=node)"

    def replace(self, x: Value, constant: Value, node: Binary, y: Value) -> Value:
        require(all(v.per_tensor for v in (x, constant, y)), "it isn't quantized with one scale")
        fits = x.shape[-1:] == y.shape[-1:] and x.size == y.size and constant.shape[-1:] in ((), (constant.size,))
        require(fits, "the channels are regrouped, or the constant varies along another axis")
        return reshaped(node(x, reshaped(constant, constant.shape[-1:])), y.shape)

    def examples(self, build: Builder) -> Examples:
        qtype = QType.of(INT8, 0.05, 3)
        yield mul(reshape(build.input(1, 1, 6, 3, qtype=qtype), [1, 6, 3]), build.weights(3, qtype=qtype))
