"""Puts a residual add into the output stage of the convolution before it."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.patterns import AnyOf, Op, Rest
from graphrewrite.core.surroundings import UsedBy
from graphrewrite.core.types import INT8, Layout, QType
from graphrewrite.core.vocabulary import kind_named
from graphrewrite.ops.activation import FusedParameters, fused
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.residual import ResidualParameters, unfused


def _is_plain_conv(node: Parameters) -> bool:
    op, _ = unfused(node)
    return isinstance(op, ConvParameters) and op.groups == 1 and op.layout is Layout.NHWC and len(op.pads) == 2


def _is_add(node: Parameters) -> bool:
    return isinstance(unfused(node)[0], AddParameters)


_LAYER = Op((ConvParameters, FusedParameters), Rest("operands"), name="layer", result="inner", where=_is_plain_conv)


class FuseResidual(Matcher):
    """A quantized add of a convolution's result is done as each pixel is made, so that result is never stored."""

    group = "lower"
    pattern = AnyOf(
        # A clip after a plain add joins that first.
        UsedBy(Op(AddParameters, _LAYER, "shortcut", name="join", result="y"), kind_named("Clip"), only=False),
        Op(FusedParameters, _LAYER, "shortcut", name="join", result="y", where=_is_add),
        Op(FusedParameters, "shortcut", _LAYER, name="join", result="y", where=_is_add),
    )

    def replace(
        self, layer: Parameters, operands: tuple[Value, ...], join: Parameters, inner: Value, shortcut: Value, y: Value
    ) -> Value:
        x, *constants = operands
        require(shortcut is not inner and shortcut.data is None, "the other operand is no shortcut")
        require(shortcut.shape == inner.shape, "the add broadcasts")
        tensors = (x, inner, shortcut, y)
        require(all(t.per_tensor and t.dtype.bits <= 16 for t in tensors), "it is not quantized")
        require(all(c.data is not None and c.dtype.is_integer for c in constants), "the weights are not integers")
        require(constants[0].qtype and constants[0].dtype.bits <= 8, "the weights are not quantized to 8 bits")
        add, clamp = unfused(join)
        qrec = qrec_of([inner, shortcut], [y])
        require(not self.needs.keeps_apart(add, qrec), "the target has a kernel of its own for the add")
        # Once it states its result's quantization, the order of the add's operands no longer matters.
        ordered = add.but(qtype=y.qtype)

        def joined(*inputs: Value) -> Value:
            terms = layer(*inputs[:-1]), inputs[-1]
            return fused(ordered, clamp, *terms) if clamp else ordered(*terms)

        operands = (*operands, shortcut)
        return ResidualParameters(Body.of([v.type for v in operands], joined), name=layer.name)(*operands)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 5, 4, 3, qtype=QType.of(INT8, 0.05, 3))
        weights = build.weights(3, 1, 1, 3, qtype=QType.of(INT8, 0.01))
        yield AddParameters()(x, conv(x, weights, layout=Layout.NHWC, qtype=QType.of(INT8, 0.1, -5)))
