"""Turns a graph into NNIR's lines and binary files.

Inside the model, a tensor of a rank below 4 has trailing axes of length 1, so its own axes keep their numbers.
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
from graphrewrite.generators.nnir.operators import NEEDS, Line, fused, translate
from graphrewrite.importers.nnir.node import padded
from graphrewrite.importers.nnir.text import BINARY_FOLDER, GRAPH_FILE, Declaration, Statement, attributes_in, spelt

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
        self._fresh = Names(ignore_case=True)

        inputs = [(self._interface_name(v.node.name), v) for v in (*graph.inputs, *(s.read for s in graph.states))]
        named = [
            *zip(graph.output_names, graph.outputs, strict=True),
            *((f"{s.read.name}_next", s.write) for s in graph.states),
        ]
        outputs = [(self._interface_name(name), value) for name, value in named]
        for role, tensors in (("input", inputs), ("output", outputs)):
            self._declarations += [Declaration(role, name, _plain(value)) for name, value in tensors]
        self._wanted = {value: name for name, value in outputs if value.shape == padded(value.shape)}
        for name, value in inputs:
            self._names[value] = (
                name if value.shape == padded(value.shape) else self._reshape(name, self._local(value), value)
            )
        self._add_layers(graph)
        for name, value in outputs:
            if (held := self._name(value)) != name:
                self._reshape(held, name, value)

    def store(self, folder: Path) -> None:
        (folder / BINARY_FOLDER).mkdir(parents=True)
        order = ("input", "output", "initializer", "local")
        lines = [*sorted(self._declarations, key=lambda tensor: order.index(tensor.role)), *self._statements]
        (folder / GRAPH_FILE).write_bytes("".join(f"{line}\n" for line in lines).encode())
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
            self._names.update(
                (old, self._name(new.named(old.name))) for old, new in zip(results, written, strict=True)
            )
            return
        inputs = [self._name(value, written.verbatim) for value in written.inputs]
        outputs = [self._wanted.get(value) or self._local(value) for value in results]
        self._statements.append(Statement(written.op_type, inputs, outputs, attributes_in(spelt(written.attributes))))
        self._names.update(zip(results, outputs, strict=True))

    def _name(self, value: Value, verbatim: bool = False) -> str:
        if (data := value.data) is not None:
            shape = (value.shape if value.rank > 1 else (1, value.size)) if verbatim else padded(value.shape)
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
        self._declarations.append(Declaration("local", name, _plain(value).with_shape(padded(value.shape))))
        return name

    def _reshape(self, source: str, name: str, value: Value) -> str:
        self._statements.append(
            Statement("reshape", [source], [name], attributes_in(spelt({"shape": padded(value.shape)})))
        )
        return name

    def _inner_name(self, value: Value) -> str:
        """It may become a file's name, and an identifier in the code that MIVisionX generates."""
        return self._fresh.fresh(re.sub(r"\W", "_", value.name, flags=re.ASCII)[-_LONGEST_FILE_NAME:] or "tensor")

    def _interface_name(self, wanted: str) -> str:
        name = self._fresh.fresh(re.sub(r"[|;,\r\n]", "_", wanted).strip() or "tensor")
        if name != wanted:
            progress.note(f"NNIR can't spell the name {wanted!r} there, so it is {name!r}")
        return name


def _plain(value: Value) -> TensorType:
    if value.qtype or not value.type.static:
        raise RequestError(f"{value.name!r} is quantized or has no static shape, and NNIR has no such tensors")
    return value.type


def _translated(node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> Line | Sequence[Value]:
    for value in (*operands, *results):
        _plain(value)
    if (written := translate(node, operands, results[0])) is None:
        raise RequestError(f"NNIR has no operator for this {node.kind}")
    return [written] if isinstance(written, Value) else written
