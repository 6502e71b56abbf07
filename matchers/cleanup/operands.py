"""Work on an operand that the operator which reads it does anyway."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import BOOL
from graphrewrite.ops.binary import PreluParameters, WhereParameters, sub
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, matmul
from graphrewrite.ops.movement import ExpandParameters, TransposeParameters, transpose
from graphrewrite.ops.unary import NotParameters

_EXPANDED = "expanded := Expand(x, shared=True)"


class RemoveExpand(Matcher):
    """An operand isn't broadcast beforehand if its operator would broadcast it to the same shape."""

    group = "cleanup"
    pattern = (
        f"y := (Expand | Binary | Where)({_EXPANDED}, ..., node=node, operands=operands)"
        f" | Binary(_, {_EXPANDED}, node=node, operands=operands)"
    )

    def replace(self, x: Value, expanded: Value, node: Parameters, operands: tuple[Value, ...], y: Value) -> Value:
        require(not isinstance(node, PreluParameters), "runtimes don't broadcast what a PReLU rectifies")
        new = node(*(x if operand is expanded else operand for operand in operands))
        require(new.type == y.type, "the result would be smaller")
        return new

    def examples(self, build: Builder) -> Examples:
        x, row = build.input(2, 3), build.input(3)
        yield sub(x, ExpandParameters(x.shape)(ExpandParameters((1, *row.shape))(row)))


class NotIntoWhere(Matcher):
    """where(not c, a, b) = where(c, b, a)."""

    group = "cleanup"
    pattern = "Where(Not(c, shared=True), a, b, node=node)"

    def replace(self, c: Value, a: Value, b: Value, node: WhereParameters) -> Value:
        require(a.dtype is b.dtype and a.qtype == b.qtype, "the result has the first side's type")
        return node(c, b, a)

    def examples(self, build: Builder) -> Examples:
        yield WhereParameters()(NotParameters()(build.input(2, 3, dtype=BOOL)), build.input(3), build.input(2, 3))


class TransposeIntoMatmul(Matcher):
    """A fully connected layer multiplies by the transpose of its weights, which needn't be constant."""

    group = "cleanup"
    pattern = "MatMul(x, Transpose(weights, node=turn), node=product)"

    def replace(self, x: Value, weights: Value, turn: TransposeParameters, product: MatMulParameters) -> Value:
        require(x.rank == 2 and turn.perm == (1, 0), "they are not two matrices")
        require(x.dtype.is_float and weights.dtype.is_float, "integer layers need constant weights")
        return FullyConnectedParameters(qtype=product.qtype, dtype=product.dtype)(x, weights)

    def examples(self, build: Builder) -> Examples:
        yield matmul(build.input(2, 4), transpose(build.input(3, 4), [1, 0]))
