"""A layer with a residual connection in its output stage."""

from graphrewrite.core.node import Parameters, operator
from graphrewrite.ops.activation import ClipParameters, FusedParameters
from graphrewrite.ops.region import Steps


def unfused(node: Parameters) -> tuple[Parameters, ClipParameters | None]:
    """The operator within a node, and the clip in its output stage if it has one."""
    return (node.layer, node.activation) if isinstance(node, FusedParameters) else (node, None)


@operator
class ResidualParameters(Steps):
    """A layer, and then an add of its result and the last operand. Only `lower` makes these."""
