"""Legacy uint8 layers as the int8 ones that targets have tuned. Both hold the same real numbers."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Op, Rest
from graphrewrite.core.types import UINT8, Layout, QType
from graphrewrite.matchers.analysis.integer_forms import signed
from graphrewrite.matchers.building import folded
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.activation import relu
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import Additive, MulParameters, add
from graphrewrite.ops.conversion import QuantizeParameters, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.reduction import Summation
from graphrewrite.ops.softmax import SoftmaxParameters

_TUNED = (Accumulating, Additive, MulParameters)


def _is_rebased(node: Parameters) -> bool:
    """An average pool is not: it rounds ties away from the stored 0, wherever the zero point is."""
    return node.selects or isinstance(node, (*_TUNED, Summation, SoftmaxParameters))


class RebaseToInt8(Matcher):
    """A uint8 layer works on int8, 128 lower, between two conversions. Those between neighbours cancel."""

    group = "lower"
    pattern = Op(Parameters, Rest("operands"), name="layer", where=_is_rebased)

    def replace(self, graph: NNGraph, layer: Parameters, operands: tuple[Value, ...]) -> list[Value]:
        # Weights stay as they are: their type decides how the scales are multiplied.
        count = 1 if isinstance(layer, Accumulating) else len(operands)
        activations, results = operands[:count], graph.results(layer)
        require(all(x.dtype is UINT8 and x.per_tensor for x in (*activations, *results)), "it is not on uint8")
        earlier = [_signed_source(graph, x) for x in activations]
        require(isinstance(layer, _TUNED) or any(earlier), "its operands aren't int8 already, so nothing is gained")
        rebased = [source or _converted(x) for x, source in zip(activations, earlier, strict=True)]
        if isinstance(layer, Arithmetic) and layer.qtype:
            layer = layer.but(qtype=signed(layer.qtype))
        new = layer.apply(*rebased, *operands[count:])
        return [quantize(y, qtype) for y, old in zip(new, results, strict=True) if (qtype := old.qtype)]

    def examples(self, build: Builder) -> Examples:
        x, result = build.input(1, 5, 5, 3, qtype=QType.of(UINT8, 0.05, 100)), QType.of(UINT8, 0.2, 30)
        weights = build.weights(4, 3, 3, 3, qtype=QType.of(UINT8, 0.01, 140))
        yield relu(conv(x, weights, layout=Layout.NHWC, pads=1, qtype=result))
        yield add(x, build.weights(3, qtype=result))


def _signed_source(graph: NNGraph, x: Value) -> Value | None:
    """The int8 value that x is a conversion of, if it is one."""
    if isinstance(x.node, QuantizeParameters) and graph.operands(x.node)[0].qtype == signed(x.node.qtype):
        return graph.operands(x.node)[0]
    return None


def _converted(x: Value) -> Value:
    return folded(QuantizeParameters(signed(x.qtype)), x) if x.qtype else x
