"""Sequences whose contents are known, and optional values."""

from collections.abc import Sequence

from graphrewrite.core import limits
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT64
from graphrewrite.importers.onnx.node import KnownSequence, Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.movement import IdentityParameters, concat, reshape, split, stack


def _elements(node: Node, sequence: Value) -> Sequence[Value]:
    check(sequence in node.source.sequences, f"{sequence.name!r} is not a sequence")
    return node.source.sequences[sequence]


@reads("SequenceConstruct", "SequenceEmpty")
def new_sequence(node: Node, *elements: Value) -> KnownSequence:
    return KnownSequence(elements)


@reads("SplitToSequence")
def split_to_sequence(node: Node, x: Value, sizes: Value | None = None) -> KnownSequence:
    axis = node.axis(x.rank, 0)
    length = x.shape[axis]
    most = node.scalar(sizes) if sizes and not sizes.rank else 1
    require(length <= limits.MAX_UNROLLED_NODES * most or (sizes and sizes.rank), "it makes a long sequence")
    pieces = node.listed(sizes) if sizes and sizes.rank else [min(most, length - at) for at in range(0, length, most)]
    elements = split(x, axis, pieces) if pieces else ()
    if not (sizes or node.flag("keepdims", True)):
        elements = tuple(reshape(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in elements)
    return KnownSequence(elements)


@reads("SequenceInsert")
def insert(node: Node, sequence: Value, element: Value, position: Value | None = None) -> KnownSequence:
    elements = list(_elements(node, sequence))
    require(len(elements) < limits.MAX_UNROLLED_NODES // 10, "it makes a long sequence")
    elements.insert(node.scalar(position) if position else len(elements), element)
    return KnownSequence(elements)


@reads("SequenceAt")
def element_at(node: Node, sequence: Value, position: Value) -> Value:
    return IdentityParameters()(_elements(node, sequence)[node.scalar(position)])


@reads("SequenceLength")
def sequence_length(node: Node, sequence: Value) -> Value:
    return constant(len(_elements(node, sequence)), INT64)


@reads("ConcatFromSequence")
def joined(node: Node, sequence: Value) -> Value:
    return (stack if node.flag("new_axis") else concat)(_elements(node, sequence), node.integer("axis"))


@reads("OptionalHasElement")
def is_present(node: Node, x: Value | None = None) -> Value:
    return constant(x is not None)


@reads("OptionalGetElement")
def present(node: Node, x: Value) -> Value:
    return IdentityParameters()(x)
