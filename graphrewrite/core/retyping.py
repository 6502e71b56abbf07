"""Translates the nodes that were opaque only because a type was unknown, once a rule has supplied that type."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from graphrewrite.core.graph import Edit, NNGraph
from graphrewrite.core.nesting import Body, redrafted
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.specializing import REREADERS, symbols_of
from graphrewrite.core.terminals import OpaqueParameters


def reread_from(graph: NNGraph, nodes: Iterable[Parameters]) -> Iterator[Edit]:
    """Reads these nodes again if all of their operands are known now, and then those after them."""
    pending = deque(nodes)
    while pending:
        node = pending.popleft()
        if not (node in graph and isinstance(node, OpaqueParameters) and node.reason and node.format in REREADERS):
            continue
        operands, old = graph.operands(node), graph.results(node)
        if all(value.type.static for value in operands):
            new = _reread(node, operands)
            pairs = dict(zip(old, new, strict=True))
            # A symbol that the reader makes up now could take the name of an earlier one.
            is_known = all(y.type.static for y in new) and symbols_of(new).keys() <= symbols_of(operands).keys()
            if is_known and all(x.type == y.type or graph.may_retype(x, y) for x, y in pairs.items()):
                yield (edit := graph.replace(pairs))
                pending += edit.rewired if not all(value.type.static for value in old) else ()


def _reread(node: OpaqueParameters, operands: Sequence[Value]) -> list[Value]:
    """A reader works on drafts alone, so it is given stand-ins, with a copy of each constant."""

    def read(*inputs: Value) -> Sequence[Value]:
        given = [stand_in if x.data is None else x.node() for stand_in, x in zip(inputs, operands, strict=True)]
        return REREADERS[node.format]({})(node, given)

    return redrafted(Body.of([x.type for x in operands], read), operands)
