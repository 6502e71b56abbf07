"""Turns a graph into NNIR's lines and binary files.

Every tensor is stored with four axes, in such a way that its first three keep their numbers.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from graphrewrite.core import engine, progress
from graphrewrite.core.errors import RequestError, located
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import select
from graphrewrite.core.node import Parameters, Value, drafts_behind
from graphrewrite.core.types import Array, Shape, TensorType
from graphrewrite.core.unsupported import refuse_opaque
from graphrewrite.generators.names import Names
from graphrewrite.generators.nnir.movement import TO_NCHW, permuted_the_other_way
from graphrewrite.generators.nnir.operators import NEEDS, fused, translate
from graphrewrite.generators.nnir.table import Line, stored_shape
from graphrewrite.importers.nnir.interface import Original, store_originals
from graphrewrite.importers.nnir.text import (
    BINARY_FOLDER,
    GRAPH_FILE,
    Declaration,
    Statement,
    attributes_in,
    attributes_text,
)
from graphrewrite.ops.movement import ReshapeParameters, reshape

_PREPARATION = ("reshape-insertion", "spell-out", "fold-remaining-constants")
_LONGEST_FILE_NAME = 120


class Listing:
    def __init__(self, source: NNGraph) -> None:
        refuse_opaque(source, unless_from="nnir")
        graph = source.copy()
        engine.optimize(graph, select(_PREPARATION), NEEDS)
        self._declarations: list[Declaration] = []
        self._statements: list[Statement] = []
        self._binaries: dict[str, Array] = {}
        self._names: dict[Value, str] = {}
        self._stored: dict[tuple[Value, Shape], str] = {}
        self._originals: dict[str, Original] = {}
        self._nhwc: set[str] = set()
        """The tensors that MIVisionX takes for NHWC. It permutes those only to NCHW, and others only to NHWC."""
        self._fresh = Names(ignore_case=True)

        inputs = [
            (self._interface_name("input", v.node.name, v), v) for v in (*graph.inputs, *(s.read for s in graph.states))
        ]
        named = [
            *graph.named_outputs.items(),
            *((f"{s.read.name}_next", s.write) for s in graph.states),
        ]
        outputs = [(self._interface_name("output", name, value), value) for name, value in named]
        self._wanted = {value: name for name, value in outputs}
        self._names.update((value, name) for name, value in inputs)
        self._add_layers(graph)
        for name, value in outputs:
            if (held := self._name(value)) != name:
                self._statements.append(_copy(held, name, value))
        # MIVisionX's shape inference fails on an input that nothing reads.
        read = {name for statement in self._statements for name in statement.inputs}
        self._statements += [_copy(name, self._local(x), x) for name, x in inputs if name not in read]

    def store(self, folder: Path) -> None:
        (folder / BINARY_FOLDER).mkdir(parents=True)
        order = ("input", "output", "initializer", "local")
        lines = [*sorted(self._declarations, key=lambda tensor: order.index(tensor.role)), *self._statements]
        (folder / GRAPH_FILE).write_bytes("".join(f"{line}\n" for line in lines).encode())
        if self._originals:
            store_originals(folder, self._originals)
        for name, array in self._binaries.items():
            (folder / BINARY_FOLDER / f"{name}.raw").write_bytes(array.astype(array.dtype.newbyteorder("<")).tobytes())

    def _add_layers(self, graph: NNGraph) -> None:
        for node in graph.layers():
            operands, results = graph.operands(node), graph.results(node)
            if results[0] in self._names:
                continue
            with located(f"layer {node.name!r}"):
                written, users = _translated(node, operands, results), graph.users(results[0])
                if isinstance(written, Line) and len(users) == 1 and (both := fused(written, users[0])):
                    written, results = both, graph.results(users[0])
                self._add(written, results)

    def _add(self, written: Line | Sequence[Value], results: Sequence[Value]) -> None:
        if not isinstance(written, Line):
            for old, new in zip(results, written, strict=True):
                if old in self._wanted and new not in self._names:
                    self._wanted.setdefault(new, self._wanted[old])
                self._names[old] = self._name(new.named(old.name))
            return
        inputs = [self._name(value, written.verbatim) for value in written.inputs]
        nhwc, permutes = not self._nhwc.isdisjoint(inputs[:1]), written.op_type == "permute"
        if permutes and nhwc != (written.attributes["order"] == TO_NCHW):
            self._add([reshape(permuted_the_other_way(written), results[0].shape)], results)
            return
        outputs = [self._wanted.get(value) or self._local(value) for value in results]
        self._statements.append(
            Statement(written.op_type, inputs, outputs, attributes_in(attributes_text(written.attributes)))
        )
        self._names.update(zip(results, outputs, strict=True))
        self._nhwc.update(outputs if nhwc != permutes else ())

    def _name(self, value: Value, verbatim: bool = False) -> str:
        if (data := value.data) is not None:
            shape = (value.shape if value.rank > 1 else (1, value.size)) if verbatim else stored_shape(value.shape)
            if (value, shape) not in self._stored:
                name = self._stored[value, shape] = self._inner_name(value)
                self._declarations.append(Declaration("initializer", name, _plain(value).with_shape(shape)))
                self._binaries[name] = data
            return self._stored[value, shape]
        if value not in self._names:
            for draft in drafts_behind([value]):
                if draft.operands and draft.results[0] not in self._names:
                    self._add(_translated(draft.node, draft.operands, draft.results), draft.results)
        return self._names[value]

    def _local(self, value: Value) -> str:
        name = self._inner_name(value)
        self._declarations.append(Declaration("local", name, _plain(value).with_shape(stored_shape(value.shape))))
        return name

    def _inner_name(self, value: Value) -> str:
        return self._fresh.fresh(_identifier(value.name))

    def _interface_name(self, role: str, wanted: str, value: Value) -> str:
        """Declares an input or an output."""
        name, shape = self._fresh.fresh(_identifier(wanted)), stored_shape(value.shape)
        if name != wanted:
            progress.note(f"MIVisionX needs identifiers as names, so {wanted!r} is {name!r} there")
        if (name, shape) != (wanted, value.shape):
            self._originals[name] = Original(wanted, value.shape)
        self._declarations.append(Declaration(role, name, _plain(value).with_shape(shape)))
        return name


def _copy(source: str, name: str, value: Value) -> Statement:
    """As a reshape, since `nnir_update` would delete a `copy`."""
    return Statement("reshape", [source], [name], {"shape": ",".join(map(str, stored_shape(value.shape)))})


def _identifier(name: str) -> str:
    """A tensor's name becomes a file's name, and a variable in the code that MIVisionX generates."""
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)[-_LONGEST_FILE_NAME:] or "tensor"
    return plain if plain.isidentifier() else f"tensor_{plain}"


def _plain(value: Value) -> TensorType:
    if value.qtype or not value.type.static:
        raise RequestError(f"{value.name!r} is quantized or has no static shape, and NNIR has no such tensors")
    return value.type


def _translated(node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> Line | Sequence[Value]:
    for value in (*operands, *results):
        _plain(value)
    if isinstance(node, ReshapeParameters) and stored_shape(operands[0].shape) == stored_shape(results[0].shape):
        return operands
    if (written := translate(node, operands, results[0])) is None:
        raise RequestError(f"NNIR has no operator for this {node.kind}")
    return [written] if isinstance(written, Value) else written
