"""Puts activations into the output stage of the layer before them."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Layout
from graphrewrite.ops.activation import ClipParameters, clip, fused, relu
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected


class FuseActivation(Matcher):
    """A clip, such as a ReLU, becomes part of the layer before it, which clamps its results anyway."""

    group = "lower"
    pattern = "y := Clip(x := (Convolution | FullyConnected | Pool | Additive | Mul)(*xs, node=layer), node=clamp)"

    def replace(self, layer: Parameters, xs: tuple[Value, ...], clamp: ClipParameters, x: Value, y: Value) -> Value:
        require(x.type == y.type, "the clip changes the quantization")
        require(x.qtype or not isinstance(layer, Elementwise), "unquantized elementwise operators share a loop instead")
        return fused(layer, clamp, *xs)

    def examples(self, build: Builder) -> Examples:
        yield relu(conv(build.input(1, 5, 5, 3), build.weights(4, 3, 3, 3), layout=Layout.NHWC))
        yield clip(fully_connected(build.input(2, 6), build.weights(4, 6), build.weights(4)), -1, 1)
