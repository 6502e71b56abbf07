"""Reads a .grw file."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check, located
from graphrewrite.core.formats import READERS, ReadOptions
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Origin, Parameters, Value
from graphrewrite.core.terminals import ConstantParameters, InputParameters
from graphrewrite.core.types import Array, DType
from graphrewrite.importers.grw import codec
from graphrewrite.importers.grw.metadata import check_metadata
from graphrewrite.importers.grw.migrations import migrated

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
)


def read(path: Path, options: ReadOptions) -> NNGraph:
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            size = sum(member.file_size for member in archive.infolist())
            # The writer compresses nothing, so a file that unpacks to much more than its size is none of ours.
            check(size <= min(limits.MAX_FILE_BYTES, 100 * path.stat().st_size), f"it would unpack to {size} bytes")
            document = json.loads(archive.read(codec.GRAPH_MEMBER))
            version = document["version"]
            known = version in range(1, codec.VERSION + 1)
            check(known, f"it is of format version {version}; this release reads up to {codec.VERSION}")
            return _graph(document, cache(lambda index: _array(archive, document["arrays"], index)))
    except _DAMAGE as error:
        raise ModelError(f"it is damaged, or no .grw file ({type(error).__name__}: {error})") from error


def _array(archive: zipfile.ZipFile, table: list[Any], index: int) -> Array:
    dtype, shape = DType.of(str(table[index][0])).numpy, table[index][1]
    data = archive.read(codec.array_member(index))
    check(not dtype.hasobject and len(data) == math.prod(shape) * dtype.itemsize, f"array {index} has the wrong size")
    return np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)


@frozen
class _Nodes:
    """Reads the nodes of the graph, or of a body at some depth."""

    version: int
    origins: list[Origin]
    fetch: Callable[[int], Array]
    depth: int = 0

    def values(self, entries: list[Any]) -> list[Value]:
        """Drafts of all results, in the order in which the file numbers them."""
        values: list[Value] = []
        for entry in entries:
            with located(f"layer {entry['name']!r}"):
                results = self._applied(entry["node"], [values[index] for index in entry["operands"]])
                vars(results[0].node).update(name=str(entry["name"]), origin=self.origins[entry["origin"]])
                values += [result.named(str(label)) for result, label in zip(results, entry["labels"], strict=True)]
        return values

    def _applied(self, stored: Any, operands: Sequence[Value]) -> tuple[Value, ...]:
        stored = migrated(stored, self.version, operands, lambda *given: self._deeper()._applied(*given))
        node: Parameters = codec.Decoder(self.fetch, self._body).decode(stored, Parameters)
        if isinstance(node, ConstantParameters):
            data = node.constant_data
            check((data.shape, data.dtype) == (node.type.shape, node.type.dtype.numpy), "its data doesn't fit its type")
        return node.apply(*operands)

    def _body(self, stored: Any) -> Body:
        values = self._deeper().values(stored["nodes"])
        inputs, outputs = ([values[index] for index in stored[side]] for side in ("inputs", "outputs"))
        _check_inputs(inputs)
        return Body(inputs, outputs)

    def _deeper(self) -> "_Nodes":
        check(self.depth < limits.MAX_NESTING, f"graphs are nested past the limit of {limits.MAX_NESTING}")
        return evolve(self, depth=self.depth + 1)


def _check_inputs(values: Sequence[Value]) -> None:
    check(all(isinstance(value.node, InputParameters) for value in values), "an input is computed")


def _graph(document: dict[str, Any], fetch: Callable[[int], Array]) -> NNGraph:
    check_metadata(document["metadata"])
    origins: list[Origin] = []
    for source, matcher, parents in document["origins"]:
        origins.append(Origin(tuple(map(str, source)), str(matcher), tuple(origins[index] for index in parents)))
    values = _Nodes(int(document["version"]), origins, fetch).values(document["nodes"])
    inputs = [values[index] for index in document["inputs"]]
    states = [State(values[read], values[write], fetch(initial)) for read, write, initial in document["states"]]
    for state in states:
        read = state.read
        fits = read.type == state.write.type and (read.shape, read.dtype.numpy) == (
            state.initial.shape,
            state.initial.dtype,
        )
        check(fits, f"the parts of state {read.name!r} differ in type")
    _check_inputs(inputs + [state.read for state in states])
    outputs = {str(name): values[index] for name, index in document["outputs"]}
    return NNGraph(inputs, outputs, states, name=str(document["name"]), metadata=document["metadata"])


READERS.add(".grw", read)
