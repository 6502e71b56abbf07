"""Several operators as one, with no tensors between them. Only `lower` makes these."""

from graphrewrite.core.node import operator
from graphrewrite.ops.composite import Subgraph
from graphrewrite.ops.movement import Movement, ReshapeParameters

_MOST_KINDS_NAMED = 4


@operator
class Steps(Subgraph):
    """Trait: its body has one output, and so has each layer in it. Its kind lists theirs."""

    @property
    def kind(self) -> str:
        kinds = [node.kind for node in self.body.layers() if not isinstance(node, ReshapeParameters)]
        more = len(kinds) - _MOST_KINDS_NAMED
        return "+".join(kinds[:_MOST_KINDS_NAMED] + [f"{more} more"] * (more > 0))


@operator
class RegionParameters(Steps):
    """Elementwise steps that are computed in one loop."""


@operator
class ShuffleParameters(Steps, Movement):
    """Steps that only move data, done as one copy."""
