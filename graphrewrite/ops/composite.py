"""Nodes that stand for a graph of simpler ones."""

from collections.abc import Sequence

from attrs import field

from graphrewrite.core.executor import run_body
from graphrewrite.core.nesting import Body, Nested
from graphrewrite.core.node import Value, operator
from graphrewrite.core.types import Array, QRec, TensorType
from graphrewrite.ops.half_floats import with_float32_inside


@operator
class Subgraph(Nested):
    """Trait: its results are its body's outputs, for its operands as the inputs."""

    body: Body

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.body.taking(operands).output_types

    def evaluate(self, qrec: QRec, *operands: Array) -> list[Array]:
        return run_body(self.body.taking(qrec.inputs), operands)

    def macs(self, qrec: QRec) -> int:
        return self.body.taking(qrec.inputs).macs


@operator
class CompositeParameters(Subgraph):
    """A layer that its own format's writer writes back as one, and that is spelled out for everything else."""

    format: str
    op_type: str
    payload: bytes = b""
    """Whatever the writer needs."""
    domain: str = field(default="", kw_only=True)
    """The operator set that it is from, unless that is the format's standard one."""

    @property
    def kind(self) -> str:
        return self.op_type

    def spelled_out(self, *operands: Value) -> list[Value]:
        return self.body.inlined(*operands)


@operator
class StatefulCompositeParameters(CompositeParameters):
    """One whose last operand and result are a state, which its own format keeps inside the layer."""


@operator
class QuantizingCompositeParameters(CompositeParameters):
    """One that rounds to a number format. It stays on constant weights, whose format would otherwise be lost."""

    foldable = False


def composite(
    format: str, op_type: str, payload: bytes, operands: Sequence[Value], results: Sequence[Value], domain: str = ""
) -> tuple[Value, ...]:
    """One node that does the work of the drafts between the operands and the results."""
    body = with_float32_inside(Body.between(operands, results))
    return CompositeParameters(body, format, op_type, payload, domain=domain).apply(*operands)
