"""Half floats as a way to store numbers, for targets that can't compute on them."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import FLOAT16, FLOAT32
from graphrewrite.matchers.building import folded
from graphrewrite.ops.conversion import CastParameters, cast
from graphrewrite.ops.linear import fully_connected


class MultiplyInFloat32(Matcher):
    """A layer that sums products of half floats does so in float32, for which targets have their tuned code."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = "(Accumulating | Recurrent)(*operands, node=layer, results=old)"

    def replace(self, layer: Parameters, operands: tuple[Value, ...], old: tuple[Value, ...]) -> list[Value]:
        require(all(x.dtype is FLOAT16 for x in (*operands, *old)), "it is not on half floats")
        results = layer.apply(*(folded(CastParameters(FLOAT32), x) for x in operands))
        return [cast(y, FLOAT16) for y in results]

    def examples(self, build: Builder) -> Examples:
        yield fully_connected(build.input(2, 3, dtype=FLOAT16), build.weights(4, 3, dtype=FLOAT16))
