"""Control flow that is decided before the model runs, and sequences whose contents are known."""

from collections.abc import Sequence

from onnx import GraphProto

from graphrewrite.core import limits
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT64
from graphrewrite.importers.onnx.node import KnownSequence, Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.movement import IdentityParameters, concat, reshape, sliced, split
from graphrewrite.ops.unrolling import stack

MAX_UNROLLED_NODES = limits.MAX_NODES // 100
"""In all of a model's loops. One that would go past it stays as it is."""


@reads("If")
def branch(node: Node, condition: Value) -> Sequence[Value]:
    return node.scope.subgraph(node.graph("then_branch" if node.scalar(condition) else "else_branch"), [], strict=False)


def spend_on_unrolling(node: Node, nodes: int) -> None:
    node.source.unrolled += nodes
    require(node.source.unrolled <= MAX_UNROLLED_NODES, "it is too long to unroll")


def _iteration(node: Node, body: GraphProto, inputs: Sequence[Value], least: int) -> list[Value]:
    spend_on_unrolling(node, 1 + len(body.node) + len(body.initializer))
    check(len(body.output) >= least, "its body has too few outputs")
    return node.scope.subgraph(body, inputs, strict=True)


def _stacked(parts: Sequence[Value], axis: int) -> Value:
    return stack(parts, normalized(axis, parts[0].rank + 1))


def _unstacked(x: Value, axis: int, index: int) -> Value:
    return reshape(sliced(x, *[slice(None)] * axis, slice(index, index + 1)), x.shape[:axis] + x.shape[axis + 1 :])


@reads("Loop")
def loop(node: Node, most: Value | None = None, condition: Value | None = None, *initial: Value) -> Sequence[Value]:
    body, carried, going = node.graph("body"), list(initial), condition or constant(True)
    steps: list[list[Value]] = []
    while (not most or len(steps) < node.scalar(most)) and (not condition or node.scalar(going)):
        going, *results = _iteration(node, body, [constant(len(steps), INT64), going, *carried], 1 + len(carried))
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return node.as_one(*carried, *(_stacked(parts, 0) for parts in zip(*steps, strict=True)))


@reads("Scan")
def scan(node: Node, *operands: Value) -> Sequence[Value]:
    require(node.opset > 8, "it has a batch axis")
    body, count = node.graph("body"), node.integer("num_scan_inputs")
    check(0 < count <= len(operands), f"it can't scan {count} of its inputs")
    carried, scanned = list(operands[:-count]), operands[-count:]
    axes = [normalized(a, x.rank) for a, x in zip(node.integers("scan_input_axes", [0] * count), scanned, strict=True)]
    sources = list(zip(scanned, axes, node.integers("scan_input_directions", [0] * count), strict=True))
    length, steps = scanned[0].shape[axes[0]], []
    for step in range(length):
        elements = [_unstacked(x, axis, length - 1 - step if backwards else step) for x, axis, backwards in sources]
        results = _iteration(node, body, [*carried, *elements], len(carried))
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    zeros = [0] * (len(body.output) - len(carried))
    orders = node.integers("scan_output_axes", zeros), node.integers("scan_output_directions", zeros)
    gathered = zip(zip(*steps, strict=True), *orders, strict=False)
    return node.as_one(*carried, *(_stacked(parts[:: -1 if back else 1], axis) for parts, axis, back in gathered))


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
    require(length <= MAX_UNROLLED_NODES * most or (sizes and sizes.rank), "it makes a long sequence")
    pieces = node.listed(sizes) if sizes and sizes.rank else [min(most, length - at) for at in range(0, length, most)]
    elements = split(x, axis, pieces) if pieces else ()
    if not (sizes or node.flag("keepdims", True)):
        elements = tuple(reshape(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in elements)
    return KnownSequence(elements)


@reads("SequenceInsert")
def insert(node: Node, sequence: Value, element: Value, position: Value | None = None) -> KnownSequence:
    elements = list(_elements(node, sequence))
    require(len(elements) < MAX_UNROLLED_NODES // 10, "it makes a long sequence")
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
    return (_stacked if node.flag("new_axis") else concat)(_elements(node, sequence), node.integer("axis"))


@reads("OptionalHasElement")
def is_present(node: Node, x: Value | None = None) -> Value:
    return constant(x is not None)


@reads("OptionalGetElement")
def present(node: Node, x: Value) -> Value:
    return IdentityParameters()(x)
