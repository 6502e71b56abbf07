"""Control flow whose course is known becomes the layers that it would run."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BOOL, INT64, TensorType
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import LessParameters, add, mul
from graphrewrite.ops.control import ControlFlow, IfParameters, LoopParameters, ScanLoopParameters, WhileParameters


class InlineBranch(Matcher):
    """An If on a constant is the branch that it takes."""

    group = "cleanup"
    pattern = "If(*operands, node=node)"

    def replace(self, node: IfParameters, operands: tuple[Value, ...]) -> list[Value]:
        if (results := node.spelled_out(*operands)) is None:
            raise Declined("its condition is not a constant")
        return results

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3)
        yield IfParameters(Body.of([x.type], relu), Body.of([x.type], lambda y: mul(y, y)))(constant(False), x)


class UnrollLoop(Matcher):
    """A loop with a known number of steps is a copy of its body for each."""

    group = "lower"
    pattern = "(Loop | ScanLoop | While)(*operands, node=node)"

    def replace(self, node: ControlFlow, operands: tuple[Value, ...], graph: NNGraph) -> list[Value]:
        qrec = graph.qrec(node)
        rolled = qrec.quantized or self.needs.rolls or (isinstance(node, ScanLoopParameters) and node.quantized_inside)
        require(not (rolled and self.needs.takes(node, qrec)), "the target runs it as a loop")
        if (results := node.spelled_out(*operands)) is None:
            raise Declined("its number of steps is unknown, or it is too long to unroll")
        return results

    def examples(self, build: Builder) -> Examples:
        x = build.input(3)
        types = [TensorType((), INT64), TensorType((), BOOL), x.type]
        doubling = Body.of(types, lambda _, going, y: [going, add(y, y), relu(y)])
        yield LoopParameters(doubling, 1, steps=3).apply(constant(3, INT64), constant(True), x)
        summing = Body.of([x.type, x.type], lambda total, row: [add(total, row), total])
        yield ScanLoopParameters(summing, (1,), (True,), (0,), (False,)).apply(build.input(3), build.input(3, 4))
        counted = [types[0], x.type]
        until = Body.of(counted, lambda count, _: LessParameters()(count, constant(3, INT64)))
        counting = Body.of(counted, lambda count, y: [add(count, 1), add(y, y)])
        yield WhileParameters(until, counting).apply(constant(0, INT64), x)
