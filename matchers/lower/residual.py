"""Puts a residual add into the output stage of the convolution before it."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import AnyOf, Op
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.ops.activation import ClipParameters, FusedParameters, fused
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.residual import ResidualParameters, unfused


def _is_plain_conv(node: Parameters) -> bool:
    op, _ = unfused(node)
    return isinstance(op, ConvParameters) and op.groups == 1 and op.layout is Layout.NHWC and len(op.pads) == 2


def _is_add(node: Parameters) -> bool:
    return isinstance(unfused(node)[0], AddParameters)


_LAYER = Op((ConvParameters, FusedParameters), name="layer", result="inner", where=_is_plain_conv)


class FuseResidual(Matcher):
    """A quantized add of a convolution's result is done as each pixel is made, so that result is never stored."""

    group = "lower"
    pattern = AnyOf(
        *(
            Op((AddParameters, FusedParameters), *operands, name="join", result="y", where=_is_add)
            for operands in ((_LAYER, "shortcut"), ("shortcut", _LAYER))
        )
    )

    def replace(
        self, graph: NNGraph, layer: Parameters, join: Parameters, inner: Value, shortcut: Value, y: Value
    ) -> Value:
        x, *constants = graph.operands(layer)
        require(shortcut is not inner and shortcut.data is None, "the other operand is no shortcut")
        require(shortcut.shape == inner.shape, "the add broadcasts")
        tensors = (x, inner, shortcut, y)
        require(all(t.qtype and t.qtype.axis is None and t.dtype.bits <= 16 for t in tensors), "it is not quantized")
        require(all(c.data is not None and c.dtype.is_integer for c in constants), "the weights are not integers")
        require(constants[0].qtype and constants[0].dtype.bits <= 8, "the weights are not quantized to 8 bits")
        clipped_next = any(isinstance(user, ClipParameters) for user in graph.users(y))
        require(isinstance(join, FusedParameters) or not clipped_next, "a clip has yet to join the add")
        add, clamp = unfused(join)
        # With its result's quantization spelled out, the order of the add's operands no longer matters.
        ordered = add.but(qtype=y.qtype)

        def joined(*inputs: Value) -> Value:
            terms = layer(*inputs[:-1]), inputs[-1]
            return fused(ordered, clamp, *terms) if clamp else ordered(*terms)

        operands = (x, *constants, shortcut)
        return ResidualParameters(Body.of([v.type for v in operands], joined), name=layer.name)(*operands)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 5, 4, 3, qtype=QType.of(INT8, 0.05, 3))
        weights = build.weights(3, 1, 1, 3, qtype=QType.of(INT8, 0.01))
        yield AddParameters()(x, conv(x, weights, layout=Layout.NHWC, qtype=QType.of(INT8, 0.1, -5)))
