"""Branches and loops. Those whose operands or results have no static shape stay opaque."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from onnx import GraphProto

from graphrewrite.core import limits
from graphrewrite.core.dimensions import greater
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import Declined, declining, require
from graphrewrite.core.nesting import Body, redrafted
from graphrewrite.core.node import Value, drafts_behind
from graphrewrite.core.terminals import OpaqueParameters, constant
from graphrewrite.core.types import BOOL, INT64, TensorType
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.opaque import may_decide_shapes
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.control import (
    IfParameters,
    LoopParameters,
    ScanLoopParameters,
    loop_steps,
    scan_inputs,
    unrolled_scan,
)
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.lengths import LengthsParameters, symbolic_array
from graphrewrite.ops.movement import IdentityParameters, reshape, stack


class _Closure:
    """What a node's subgraphs read from around it. Constants are copied in, so that handlers and rules see them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._constants: dict[str, Value] = {}
        self._outer: dict[str, Value] = {}
        for name in node.captured:
            value = node.scope.value(name)
            require(value.type.static, f"the shape of {name!r} is unknown")
            if value.data is not None or isinstance(value.node, LengthsParameters):
                self._constants[name] = value
            elif may_decide_shapes(value) and (array := node.known(value)) is not None:
                self._constants[name] = constant(array, value.dtype, name=name)
            else:
                self._outer[name] = reinterpret(value, None)
        self.operands = list(self._outer.values())

    def body(self, graph: GraphProto, types: Sequence[TensorType] = ()) -> Body:
        """Its inputs are the subgraph's own, which have these types, and then `operands`."""

        def build(*inputs: Value) -> list[Value]:
            around = {name: value.node() for name, value in self._constants.items()}
            around.update(zip(self._outer, inputs[len(types) :], strict=True))
            results = self._node.scope.subgraph(graph, inputs[: len(types)], strict=False, around=around)
            if shapeless := [y for y in results if not y.type.static]:
                raise Declined(_why_shapeless(shapeless))
            return [reinterpret(y, None) for y in results]

        return Body.of([*types, *(x.type for x in self.operands)], build)

    def widened(self, body: Body) -> Body:
        """A branch on all that its node reads, as an opaque node has it."""
        read = self._node.named_operands()

        def build(*inputs: Value) -> list[Value]:
            given = dict(zip(read, inputs, strict=True))
            return redrafted(body, [reinterpret(given[name], None) for name in self._outer])

        return Body.of([x.type for x in read.values()], build)


def _why_shapeless(results: Sequence[Value]) -> str:
    """Names the first opaque node behind them. The later ones may only lack a shape."""
    for draft in drafts_behind(results):
        if isinstance(node := draft.node, OpaqueParameters) and not all(y.type.static for y in draft.results):
            return f"it needs {node.qualified_name}" + (f": {node.reason}" if node.reason else "")
    return "the shape of a result is unknown"


@reads("If")
def branch(node: Node, condition: Value) -> Sequence[Value]:
    then, otherwise = node.graph("then_branch"), node.graph("else_branch")
    if not node.scope.depth and node.inputs[0] in node.source.assumed:
        return node.scope.subgraph(then if node.source.assumed[node.inputs[0]] else otherwise, [], strict=False)
    if node.known(condition) is not None:
        # Later shapes often follow from the branch, so this can't wait for a matcher.
        return node.scope.subgraph(then if node.scalar(condition) else otherwise, [], strict=False)
    # A subgraph may be valid and yet not fit these shapes, as a branch does that these inputs never take.
    with declining():
        closure = _Closure(node)
        first, second = closure.body(then), closure.body(otherwise)
        if first.output_types != second.output_types:
            node.branches = {"then_body": closure.widened(first), "else_body": closure.widened(second)}
            on_lengths = condition.draft and any(symbolic_array(x) is not None for x in condition.draft.operands)
            if (
                on_lengths
                and not node.scope.depth
                and sum(y.rank for y in first.outputs) < sum(y.rank for y in second.outputs)
            ):
                node.source.squeezing.append(node.inputs[0])
        return IfParameters(first, second).apply(condition, *closure.operands)


@reads("Scan")
def scan(node: Node, *operands: Value) -> Sequence[Value]:
    require(node.opset > 8, "it has a batch axis")
    count = node.integer("num_scan_inputs")
    check(0 < count <= len(operands), f"it can't scan {count} of its inputs")
    carried, graph = len(operands) - count, node.graph("body")
    check(len(graph.output) >= carried, "its body has too few outputs")

    def axes(name: str, ranks: Sequence[int]) -> tuple[int, ...]:
        return tuple(normalized(*each) for each in zip(node.integers(name, [0] * len(ranks)), ranks, strict=True))

    def directions(name: str, length: int) -> tuple[bool, ...]:
        return tuple(map(bool, node.integers(name, [0] * length)))

    inward = axes("scan_input_axes", [x.rank for x in operands[carried:]])
    inputs_reversed, outputs_reversed = (
        directions("scan_input_directions", count),
        directions("scan_output_directions", len(graph.output) - carried),
    )

    def rolled() -> Sequence[Value]:
        closure = _Closure(node)
        body = closure.body(graph, scan_inputs([x.type for x in operands], carried, inward))
        outward = axes("scan_output_axes", [y.rank + 1 for y in body.outputs[carried:]])
        loop = ScanLoopParameters(body, inward, inputs_reversed, outward, outputs_reversed)
        return loop.apply(*operands, *closure.operands)

    def unrolled() -> Sequence[Value]:
        outward = zip(node.integers("scan_output_axes", [0] * len(outputs_reversed)), outputs_reversed, strict=True)
        scanned = list(zip(inward, inputs_reversed, strict=True))
        return node.as_one(*unrolled_scan(partial(_step, node), operands, scanned, list(outward)))

    return _either(rolled, unrolled)


@reads("Loop")
def loop(node: Node, most: Value | None = None, condition: Value | None = None, *initial: Value) -> Sequence[Value]:
    """With no first condition, the standard ignores the body's. ONNX Runtime heeds it, and so do we."""
    check(len(node.graph("body").output) > len(initial), "its body has too few outputs")
    return _either(lambda: _rolled(node, most, condition, initial), lambda: _unrolled(node, most, condition, initial))


def _either(rolled: Callable[[], Sequence[Value]], unrolled: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """A loop whose shapes follow from the step's number has no one body that can be run, and so becomes a composite."""
    try:
        with declining():
            results = rolled()
    except Declined:
        return unrolled()
    if not results[0].node.evaluable:
        with suppress(Declined):
            return unrolled()
    return results


def _rolled(node: Node, most: Value | None, condition: Value | None, initial: Sequence[Value]) -> Sequence[Value]:
    closure, graph = _Closure(node), node.graph("body")
    require(not any(entry.type.tensor_type.shape.dim for entry in graph.input[:2]), "its counter is not a scalar")
    given = closure.body(graph, [TensorType((), INT64), TensorType((), BOOL), *(x.type for x in initial)])

    def build(*inputs: Value) -> list[Value]:
        going, *results = redrafted(given, inputs)
        while isinstance(going.node, IdentityParameters) and going.draft:
            (going,) = going.draft.operands
        return [reshape(going, ()) if going.rank else going, *results]

    body = Body.of(given.input_types, build)
    operands = [most or constant(INT64.max, INT64), condition or constant(True), *initial, *closure.operands]
    steps = _count(node, body, operands, len(initial))
    return LoopParameters(body, len(initial), steps).apply(*operands)


def _count(node: Node, body: Body, operands: Sequence[Value], carried: int) -> int | None:
    """The number of steps, found by following the body's condition. None if the data has a say, or they are many."""
    most, going = operands[:2]
    if (length := symbolic_array(most)) is not None and node.known(going) is not None:
        kept = body.outputs[0] is body.inputs[1] or body.outputs[0].data
        return greater(length.item(), 0) if kept and node.scalar(going) else None
    if node.known(most) is None or node.known(going) is None:
        return None
    if body.outputs[0] is body.inputs[1] and node.scalar(most) < INT64.max:
        return max(0, int(node.scalar(most))) if node.scalar(going) else 0

    def step(number: Value, _: Value, *values: Value) -> list[Value]:
        spend_on_unrolling(node, 1 + len(body.computing))
        return body.inlined(number, constant(True), *values, *operands[2 + carried :])

    with suppress(Declined):
        return len(loop_steps(partial(_goes_on, node, most), step, operands[1 : 2 + carried])[1])
    return None


def _goes_on(node: Node, most: Value | None, number: int, going: Value) -> object:
    return (not most or number < node.scalar(most)) and node.scalar(going)


def spend_on_unrolling(node: Node, nodes: int) -> None:
    """The limit holds for all of a model's loops together."""
    node.source.unrolled += nodes
    require(node.source.unrolled <= limits.MAX_UNROLLED_NODES, "it is too long to unroll")


def _step(node: Node, *inputs: Value) -> tuple[Value, ...]:
    body = node.graph("body")
    spend_on_unrolling(node, 1 + len(body.node) + len(body.initializer))
    return tuple(node.scope.subgraph(body, inputs, strict=True))


def _unrolled(node: Node, most: Value | None, condition: Value | None, initial: Sequence[Value]) -> Sequence[Value]:
    start = [condition or constant(True), *initial]
    carried, rows = loop_steps(partial(_goes_on, node, most), partial(_step, node), start)
    return node.as_one(*carried, *(stack(parts, 0) for parts in zip(*rows, strict=True)))
