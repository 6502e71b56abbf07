"""Nodes that hold graphs of their own."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NoReturn, Self

from graphrewrite.core import limits
from graphrewrite.core.errors import RequestError, check, unknown
from graphrewrite.core.exposure import Exposure
from graphrewrite.core.graph import NNGraph, Translate, is_layer
from graphrewrite.core.node import NO_ORIGIN, Draft, Parameters, Singularity, Value, operator
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import TensorType
from graphrewrite.core.walk import post_order


class Body(NNGraph):
    """A graph inside a node. It reads nothing but its inputs, and has no state.

    It never changes, like the node that holds it, so snapshots can share both. To rewrite it, edit a `copy`.
    """

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().__init__(inputs, {f"output_{port}": value for port, value in enumerate(outputs)}, name="body")
        self.input_types = tuple([value.type for value in inputs])
        self.output_types = tuple([value.type for value in outputs])
        self.computing = tuple([n for n in self.order() if self.results(n) and not isinstance(n, InputParameters)])
        """Its layers and constants, in order."""
        inner = [body for node in self.computing if isinstance(node, Nested) for body in node.bodies.values()]
        self.depth: int = 1 + max((body.depth for body in inner), default=0)
        check(self.depth <= limits.MAX_NESTING, f"graphs are nested past the limit of {limits.MAX_NESTING}")
        self.count: int = len(self) + sum(body.count for body in inner)
        check(self.count <= limits.MAX_NODES, f"a body is past the limit of {limits.MAX_NODES} nodes")
        self.evaluable = all(node.evaluable for node in self.computing)

    @staticmethod
    def of(types: Iterable[TensorType], build: Callable[..., Value | Sequence[Value]]) -> "Body":
        """What `build` drafts when it is called on inputs of these types."""
        inputs = [InputParameters(tensor, name=f"input_{port}")() for port, tensor in enumerate(types)]
        outputs = build(*inputs)
        return Body(inputs, [outputs] if isinstance(outputs, Value) else outputs)

    @staticmethod
    def between(operands: Sequence[Value], results: Sequence[Value]) -> "Body":
        """A copy of the drafts that lead from the operands to the results."""
        given = set(operands)

        def behind(values: Sequence[Value]) -> list[Draft]:
            return [value.draft for value in values if value.draft and value not in given]

        drafts = post_order(behind(results), lambda draft: behind(draft.operands))
        return Body.of([x.type for x in operands], lambda *inputs: _replayed(drafts, operands, inputs, results))

    @staticmethod
    def like(graph: NNGraph, types: Sequence[TensorType] | None = None) -> "Body":
        """The nodes of a graph with their names and origins, on inputs of its own types or of these."""
        return Body.of(types or [value.type for value in graph.inputs], lambda *inputs: redrafted(graph, inputs))

    def taking(self, types: Sequence[TensorType]) -> "Body":
        """The same work on inputs of these types."""
        check(len(types) == len(self.inputs), f"its body has {len(self.inputs)} inputs, not {len(types)}")
        return self if tuple(types) == self.input_types else Body.like(self, types)

    def inlined(self, *operands: Value) -> list[Value]:
        """Drafts of its outputs. They have no names or origins, so they get those of the node that they replace."""
        drafts = [Draft(node, self.operands(node), self.results(node)) for node in self.computing]
        return _replayed(drafts, self.inputs, operands, self.outputs)

    def layers(self) -> list[Parameters]:
        return list(filter(is_layer, self.computing))

    @cached_property
    def macs(self) -> int:
        return sum(node.macs(self.qrec(node)) for node in self.computing)

    @cached_property
    def size(self) -> int:
        return flat_size(self.computing)

    @cached_property
    def exposes_inputs(self) -> bool:
        """Whether an input's last bit could cross a pole or a step inside it."""
        exposure = Exposure(self)
        return any(value in exposure for value in self.inputs)

    def signature(self) -> Hashable:
        """Equal for bodies that compute the same."""
        values = [*self.inputs, *(value for node in self.computing for value in self.results(node))]
        place = {value: index for index, value in enumerate(values)}.get
        nodes = tuple([(node.signature(), *map(place, self.operands(node))) for node in self.computing])
        return self.input_types, nodes, *map(place, self.outputs)

    def replace(self, replacements: Mapping[Value, Value], matcher: str = "") -> NoReturn:
        raise RequestError("a node's body never changes: edit a copy of it")

    def __repr__(self) -> str:
        return f"<body: {', '.join(node.kind for node in self.layers()[:8])}{', ...' * (len(self.layers()) > 8)}>"


@operator
class Nested(Parameters):
    """Trait: some of its fields are bodies. All of them take the same inputs, which follow from its operands."""

    rewritable: ClassVar[bool] = False
    """Whether rules work inside its bodies."""
    runs_one_body: ClassVar[bool] = False
    """Whether its bodies are alternatives."""

    @property
    def bodies(self) -> dict[str, Body]:
        """By the names of their fields."""
        return {name: setting for name, setting in vars(self).items() if isinstance(setting, Body)}

    @property
    def evaluable(self) -> bool:  # type: ignore[override]
        return all(body.evaluable for body in self.bodies.values())

    @property
    def size(self) -> int:
        """How many nodes it stands for."""
        return sum(body.size for body in self.bodies.values())

    def singularity_at(self, port: int, operands: Sequence[Value]) -> Singularity | None:
        return Singularity.STEP if any(body.exposes_inputs for body in self.bodies.values()) else None

    def body_inputs(self, *operands: TensorType) -> Sequence[TensorType]:
        return operands

    def fitted(self, *operands: TensorType) -> Self:
        """The node with bodies for operands of these types."""
        types = tuple(self.body_inputs(*operands))
        changes = {name: body.taking(types) for name, body in self.bodies.items() if body.input_types != types}
        return self.but(**changes) if changes else self

    def apply(self, *operands: Value | None) -> tuple[Value, ...]:
        return Parameters.apply(self.fitted(*(operand.type for operand in operands if operand)), *operands)


def nodes_within(nodes: Iterable[Parameters]) -> Iterator[Parameters]:
    """The nodes, each followed by those of its bodies at any depth."""
    for node in nodes:
        yield node
        if isinstance(node, Nested):
            for body in node.bodies.values():
                yield from nodes_within(body.computing)


def entrances(node: Parameters) -> Iterator[tuple[str, str, Body]]:
    """Each body that rules work in, after its field's name and its path, such as "if/then_body/"."""
    if isinstance(node, Nested) and node.rewritable:
        yield from ((field, f"{node.name}/{field}/", body) for field, body in node.bodies.items())


def exposes_bodies(graph: NNGraph, node: Parameters, exposure: Exposure) -> bool:
    """A body's outputs go on to what follows the node, and in a loop to the inputs of its bodies."""
    return any(y in exposure for y in graph.results(node)) or any(body.exposes_inputs for *_, body in entrances(node))


def graphs_within(graph: NNGraph, path: str = "") -> Iterator[tuple[str, NNGraph]]:
    """The graph, and each body that rules work in. Its path goes before its nodes' names."""
    yield path, graph
    for node in graph:
        for _, entrance, body in entrances(node):
            yield from graphs_within(body, path + entrance)


def find_node(graph: NNGraph, name: str) -> tuple[NNGraph, Parameters]:
    """A node by its name, with the graph or the body that it is in."""
    for path, inner in graphs_within(graph):
        if name.startswith(path) and any(node.name == name[len(path) :] for node in inner):
            return inner, inner.node(name[len(path) :])
    raise unknown("node", name, [path + node.name for path, inner in graphs_within(graph) for node in inner])


def flat_size(nodes: Iterable[Parameters]) -> int:
    """How many nodes there are once all bodies are inlined and all loops unrolled."""
    return sum(1 + node.size if isinstance(node, Nested) else 1 for node in nodes)


def redrafted(graph: NNGraph, operands: Sequence[Value], translate: Translate | None = None) -> list[Value]:
    """Drafts of a graph's outputs from these operands, with the names and origins that its nodes have."""
    given = {value.node: operand for value, operand in zip(graph.inputs, operands, strict=True)}
    drafts = graph.redraft(lambda node, xs: given.get(node) or (translate(node, xs) if translate else None))
    return [drafts[value] for value in graph.outputs]


def _replayed(drafts: Iterable[Draft], old: Sequence[Value], new: Sequence[Value], of: Sequence[Value]) -> list[Value]:
    """Nameless copies of some values, computed from the new operands as they are from the old."""
    copies = dict(zip(old, new, strict=True))
    for draft in drafts:
        results = draft.node.apply(*[copies[value] for value in draft.operands])
        vars(results[0].node).update(name="", origin=NO_ORIGIN)
        for value, copy in zip(draft.results, results, strict=True):
            copies.setdefault(value, copy)
    return [copies[value] for value in of]
