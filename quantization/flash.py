"""What a graph's constants take in flash."""

import math

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Nested, nodes_within

RESCALING_BYTES = 8
"""The bytes of the multiplier and the shift that each channel of an integer layer has."""


def flash_bytes(graph: NNGraph) -> int:
    """The size of the constants, with 4-bit weights packed. Code is not counted."""
    graphs = [
        graph,
        *(body for node in nodes_within(graph) if isinstance(node, Nested) for body in node.bodies.values()),
    ]
    constants = [value for each in graphs for node in each for value in each.results(node) if value.data is not None]
    channels = sum(value.size for value in constants if value.qtype and value.dtype.bits >= 32)
    return sum(math.ceil(value.size * value.dtype.bits / 8) for value in constants) + RESCALING_BYTES * channels
