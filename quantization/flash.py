"""What a graph's constants take in flash."""

import math

from graphrewrite.core.graph import NNGraph

RESCALING_BYTES = 8
"""The bytes of the multiplier and the shift that each channel of an integer layer has."""


def flash_bytes(graph: NNGraph) -> int:
    """The size of the constants, with 4-bit weights packed. Code is not counted."""
    constants = [value for node in graph for value in graph.results(node) if value.data is not None]
    channels = sum(value.size for value in constants if value.qtype and value.dtype.bits >= 32)
    return sum(math.ceil(value.size * value.dtype.bits / 8) for value in constants) + RESCALING_BYTES * channels
