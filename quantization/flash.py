"""What a graph's constants take in flash."""

import math
from collections.abc import Mapping

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Nested, nodes_within
from graphrewrite.core.node import Parameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.schemes import Scheme

_DECODING_BYTES = 256
"""The code that a layer with a codebook takes for decoding, roughly."""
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


def takes_codebook(graph: NNGraph, node: Parameters) -> bool:
    """Whether C can store the layer's weights as indices."""
    dense = isinstance(node, FullyConnectedParameters) or (isinstance(node, ConvParameters) and node.groups == 1)
    return dense and has_weights(graph, node) and len(graph.uses(graph.operands(node)[1])) == 1


def stored_bytes(weights: int, scheme: Scheme) -> int:
    """What so many weights take under a scheme."""
    if scheme.index_bits is None:
        return math.ceil(weights * scheme.weight_bits / 8)
    return math.ceil(weights * scheme.index_bits / 8) + (1 << scheme.index_bits) + _DECODING_BYTES


def saved_by_codebooks(graph: NNGraph, schemes: Mapping[Parameters, Scheme]) -> int:
    """What `flash_bytes` counts too much, once the float graph's layers have these schemes."""
    coded = {node: scheme for node, scheme in schemes.items() if scheme.index_bits and takes_codebook(graph, node)}
    sizes = {node: graph.operands(node)[1].size for node in coded}
    return sum(max(size - stored_bytes(size, coded[node]), 0) for node, size in sizes.items())
