"""Computing at once what doesn't depend on the inputs."""

from graphrewrite.core import limits
from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.matcher import Examples, Matcher, declining, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.terminals import DefaultInputParameters, constant_like
from graphrewrite.core.types import FLOAT16, INT8, QType
from graphrewrite.matchers.building import folded
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import CastParameters, DequantizeParameters, dequantize
from graphrewrite.ops.movement import (
    Movement,
    transpose,
)

GROWTH_ALLOWANCE = 256 * 2**10
"""The bytes that a folded constant may have beyond twice those of the constants that it is made from."""
MAX_FOLDED_MACS = 2**31


def _unpacks(node: Parameters, weights: Value) -> bool:
    widens = isinstance(node, CastParameters) and weights.dtype is FLOAT16 and node.dtype.is_float and weights.size > 1
    return widens or isinstance(node, DequantizeParameters) or not node.foldable


class ConstantFolding(Matcher):
    """A node with only constant operands is a constant. Quantized weights stay quantized, and small files small."""

    group = "cleanup"
    pattern = "Layer(*const(operands), node=node)"

    def replace(self, node: Parameters, operands: tuple[Value, ...]) -> list[Value]:
        require(node.evaluable and operands, "its results don't follow from its operands")
        results = node.apply(*operands)
        size = sum(result.type.nbytes for result in results)
        require(size <= limits.MAX_FOLDED_BYTES, f"the constant would be past {limits.MAX_FOLDED_BYTES} bytes")
        require(node.macs(qrec_of(operands, results)) <= MAX_FOLDED_MACS, "it would take too long to compute")
        self.check_worthwhile(node, operands, size)
        with declining():
            return list(map(constant_like, results, evaluate_on_constants(node, operands, results)))

    def check_worthwhile(self, node: Parameters, operands: tuple[Value, ...], size: int) -> None:
        require(not (self.needs.keeps_defaults and isinstance(node, DefaultInputParameters)), "a caller may set it")
        require(not _unpacks(node, operands[0]), "the weights would lose their compact type")
        before = sum(operand.type.nbytes for operand in operands)
        require(size <= 2 * before + GROWTH_ALLOWANCE, "the constant would make the model much larger")

    def examples(self, build: Builder) -> Examples:
        yield add(build.input(3, 2), mul(transpose(build.weights(2, 3), [1, 0]), 2))


class FoldRemainingConstants(ConstantFolding):
    """Generated code computes no constant, not even large or dequantized ones."""

    group = "lower"

    def check_worthwhile(self, node: Parameters, operands: tuple[Value, ...], size: int) -> None:
        pass

    def examples(self, build: Builder) -> Examples:
        yield add(build.input(3), dequantize(build.weights(3, qtype=QType.of(INT8, 0.5))))


class MoveQuantizedConstant(Matcher):
    """Quantized or float16 weights are rearranged before they are converted."""

    group = "cleanup"
    pattern = "Rearrangement((Dequantize | Cast)(const(weights), node=conversion, shared=True), node=movement)"

    def replace(self, weights: Value, conversion: Parameters, movement: Movement) -> Value:
        with declining():
            return conversion(folded(movement, weights))

    def examples(self, build: Builder) -> Examples:
        weights = dequantize(build.weights(2, 3, qtype=QType.of(INT8, 0.5)))
        yield add(build.input(3, 2), transpose(weights, [1, 0]))
