"""Operators that a target lacks, in terms of ones that it has."""

from collections.abc import Sequence

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Declined, Examples, Faithfulness, Matcher, Replacements, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.types import Layout, QRec
from graphrewrite.ops.activation import GeluParameters
from graphrewrite.ops.blocks import BlockShuffle, DepthToSpaceParameters
from graphrewrite.ops.normalization import LayerNormParameters
from graphrewrite.ops.spelling import spell_out


class SpellOut(Matcher):
    """An operator that the target lacks becomes the simpler ones that define it."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = "Layer(*operands, node=node, qrec=qrec)"
    example_needs = Needs(
        takes=lambda node, _: not isinstance(node, GeluParameters | LayerNormParameters | BlockShuffle)
    )

    def replace(self, node: Parameters, operands: tuple[Value, ...], qrec: QRec) -> Sequence[Value]:
        require(node.evaluable and operands, "it is not a known layer")
        require(not self.needs.takes(node, qrec), "the target has it")
        if (results := spell_out(node, operands)) is None:
            raise Declined("it has no decomposition")
        return results

    def check_faithful_enough(self, replacements: Replacements) -> None:
        """A decomposition is exact on integers."""

    def examples(self, build: Builder) -> Examples:
        yield GeluParameters()(build.input(2, 3))
        yield LayerNormParameters((1,))(build.input(2, 5), build.weights(5))
        yield DepthToSpaceParameters(2, Layout.NHWC)(build.input(1, 3, 3, 8))
