"""Puts activations into the output stage of the layer before them."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Op, Rest
from graphrewrite.core.types import Layout
from graphrewrite.ops.activation import ClipParameters, clip, fused, relu
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters
from graphrewrite.ops.convolution import Convolution, conv
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected
from graphrewrite.ops.pooling import Pool

_CLAMPING = (Convolution, FullyConnectedParameters, Pool)
_CLAMPING_WHEN_QUANTIZED = (AddParameters, SubParameters, MulParameters)


class FuseActivation(Matcher):
    """A clip, such as a ReLU, becomes part of the layer before it, which clamps its results anyway."""

    group = "lower"
    pattern = Op(
        ClipParameters,
        Op((*_CLAMPING, *_CLAMPING_WHEN_QUANTIZED), Rest("xs"), name="layer", result="x"),
        name="clamp",
        result="y",
    )

    def replace(self, layer: Parameters, xs: tuple[Value, ...], clamp: ClipParameters, x: Value, y: Value) -> Value:
        require(x.type == y.type, "the clip changes the quantization")
        require(x.qtype or isinstance(layer, _CLAMPING), "unquantized elementwise operators share a loop instead")
        return fused(layer, clamp, *xs)

    def examples(self, build: Builder) -> Examples:
        yield relu(conv(build.input(1, 5, 5, 3), build.weights(4, 3, 3, 3), layout=Layout.NHWC))
        yield clip(fully_connected(build.input(2, 6), build.weights(4, 6), build.weights(4)), -1, 1)
