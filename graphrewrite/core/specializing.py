"""Puts lengths in the place of symbols."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from attrs import evolve

from graphrewrite.core.dimensions import Binding, Dim, Factor, substituted, symbols_in
from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Body, Nested
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.registry import Registry
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import Shape, TensorType

NodeType = TypeVar("NodeType", bound=Parameters)
Reread: TypeAlias = Callable[[OpaqueParameters, Sequence[Value]], Sequence[Value]]
REREADERS: Registry[Callable[[Binding], Reread]] = Registry("model format", "graphrewrite.importers.onnx.rereading")
"""By format: what reads its opaque nodes again, since they may have a translation once their shapes are fixed."""


def symbols_of(values: Iterable[Value]) -> dict[str, Factor]:
    """The symbols in these values' shapes, by name."""
    return {factor.name: factor for value in values for factor in symbols_in(value.shape)}


def binding_for(inputs: Iterable[Value], shapes: Iterable[Shape]) -> dict[str, int]:
    """The lengths that symbols have if the inputs have these shapes. Raises a RequestError if they can't."""
    binding: dict[str, int] = {}
    pairs = list(zip(inputs, shapes, strict=True))
    for value, shape in pairs:
        for length, given in zip(value.shape, shape, strict=False):
            if type(length) is Dim and length.name:
                binding.setdefault(length.name, given)
    for value, shape in pairs:
        if (wanted := bound(value.shape, binding)) != tuple(shape):
            here = f", which is {list(wanted)} here" if len(wanted) == len(shape) and value.type.symbolic else ""
            raise RequestError(f"input {value.name!r} has shape {list(value.shape)}{here}, but got {list(shape)}")
    return binding


def batches_of(values: Iterable[Value]) -> set[str]:
    """The symbols on first axes."""
    return {factor.name for value in values for factor in symbols_in(value.shape[:1])}


def trial_bindings(values: Sequence[Value]) -> list[dict[str, int]]:
    """Lengths to try a graph at: small ones that all differ, all at 1, and an image's or a sequence's."""
    symbols, batches = symbols_of(values), batches_of(values)
    return [
        {name: 2 + place % 6 for place, name in enumerate(symbols)},
        dict.fromkeys(symbols, 1),
        {name: 3 if name in batches else max(factor.usual or 1, 32) for name, factor in symbols.items()},
    ]


def bound(setting: Any, binding: Binding) -> Any:
    """A length, shape, type, node or body with the symbols' lengths put in. It is itself if it holds none of them."""
    if type(setting) is Dim:
        return substituted(setting, binding)
    if type(setting) is tuple:
        items = tuple([bound(item, binding) for item in setting])
        return setting if items == setting else items
    if isinstance(setting, TensorType):
        return evolve(setting, shape=bound(setting.shape, binding)) if setting.symbolic else setting
    if isinstance(setting, Parameters):
        return _bound_node(setting, lambda inner: bound(inner, binding))
    if isinstance(setting, Body) and holds_symbols(setting):
        return _Specializer(binding, rereads=False).body(setting)
    return setting


def at_usual_lengths(node: NodeType) -> NodeType:
    usual = {f.name: f.usual for f in symbols_in(lengths_in(node)) if f.usual is not None}
    return cast(NodeType, bound(node, usual)) if usual else node


def _bound_node(node: Parameters, convert: Callable[[Any], Any]) -> Parameters:
    changes, misfits = {}, {}
    for name, setting in node.attributes.items():
        try:
            if (new := convert(setting)) is not setting:
                changes[name] = new
        except ModelError as error:
            if not (isinstance(node, Nested) and node.runs_one_body):
                raise
            misfits[name] = error
    if isinstance(node, Nested) and misfits:
        # A branch that doesn't fit these lengths is one that they never take.
        fitting = [changes.get(name, body) for name, body in node.bodies.items() if name not in misfits]
        if not fitting:
            raise next(iter(misfits.values()))
        changes |= dict.fromkeys(misfits, fitting[0])
    return node.but(**changes) if changes else node


def holds_symbols(setting: Any) -> bool:
    """Whether a node, a graph or an attribute has a symbolic length anywhere in it."""
    return next(lengths_in(setting), None) is not None


def lengths_in(setting: Any) -> Iterator[Dim]:
    if type(setting) is Dim:
        yield setting
    elif isinstance(setting, TensorType):
        yield from lengths_in(setting.shape)
    elif isinstance(setting, tuple | NNGraph | Parameters):
        for part in setting.attributes.values() if isinstance(setting, Parameters) else setting:
            yield from lengths_in(part)


def specialized(graph: NNGraph, binding: Binding) -> NNGraph:
    """The graph at these lengths. Raises a ModelError at the first layer that they don't fit."""
    return graph.rebuilt(graph.redraft(_Specializer(binding, rereads=True).translate))


class _Specializer:
    def __init__(self, binding: Binding, rereads: bool) -> None:
        self._binding, self._rereads = dict(binding), rereads
        self._readers: dict[str, Reread] = {}

    def translate(self, node: Parameters, operands: Sequence[Value]) -> Sequence[Value]:
        if self._rereads and isinstance(node, OpaqueParameters) and node.format == "onnx":
            return self._reread(node, operands)
        node = _bound_node(node, lambda each: self.body(each) if isinstance(each, Body) else bound(each, self._binding))
        return node.once_fixed(*operands) or node.apply(*operands)

    def body(self, body: Body) -> Body:
        drafts = body.redraft(self.translate)
        return Body([drafts[value] for value in body.inputs], [drafts[value] for value in body.outputs])

    def _reread(self, node: OpaqueParameters, operands: Sequence[Value]) -> Sequence[Value]:
        if node.format not in self._readers:
            self._readers[node.format] = REREADERS[node.format](self._binding)
        results = self._readers[node.format](node, operands)
        for before, after in zip(node.types, results, strict=True):
            for length, found in zip(before.shape, after.shape, strict=False):
                if type(length) is Dim and length.name:
                    self._binding.setdefault(length.name, found)
        return results
