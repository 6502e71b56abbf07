"""C expressions for the part of a layer that a tile or a core's share covers. What is known is worked out here."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphrewrite.generators.c.cluster.job import Extent, Loop
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.tiling import Reach, Rows

Term = int | str
_SOURCES = Sources(str(Path(__file__).parent))


def plus(*terms: Term) -> Term:
    known = sum(term for term in terms if isinstance(term, int))
    unknown = " + ".join(term for term in terms if isinstance(term, str))
    return f"{unknown} {'+' if known > 0 else '-'} {abs(known)}" if unknown and known else unknown or known


def minus(left: Term, right: Term) -> Term:
    return 0 if left == right else plus(left, -right) if isinstance(right, int) else f"{left} - {_grouped(right)}"


def times(*terms: Term) -> Term:
    known = math.prod(term for term in terms if isinstance(term, int))
    unknown = [_grouped(term) for term in terms if isinstance(term, str)]
    return " * ".join([*unknown, *[str(known)] * (known != 1)]) if unknown and known else known


def over(term: Term, divisor: int) -> Term:
    """Rounds down a term that is not negative."""
    return term // divisor if isinstance(term, int) else term if divisor == 1 else f"quotient({term}, {divisor})"


def _grouped(term: str) -> str:
    return f"({term})" if " + " in term or " - " in term else term


@functools.lru_cache(maxsize=1)
def reaches_of(rows: Rows) -> Definition:
    """The table for `listed_span`."""
    return _SOURCES.define("cluster/reaches.c.j2", "reaches", spans=list(zip(rows.starts, rows.stops, strict=True)))


class Span(NamedTuple):
    start: Term
    length: Term

    @classmethod
    def named(cls, name: str) -> Span:
        return cls(f"{name}.start", f"{name}.count")

    @property
    def arguments(self) -> str:
        return f"{self.start}, {self.length}"


class Scope:
    """The spans of one tile or share within a C block, which starts with `declarations`."""

    def __init__(self, loops: Sequence[Span], declarations: dict[str, str], prefix: str = "") -> None:
        self.loops, self.declarations, self._prefix = list(loops), declarations, prefix

    def declare(self, name: str, expression: str) -> Span:
        """`declarations` has the name of each expression, so that none is computed twice."""
        if expression not in self.declarations:
            taken = set(self.declarations.values())
            names = (f"{self._prefix}{name}{count or ''}" for count in range(len(taken) + 1))
            self.declarations[expression] = next(each for each in names if each not in taken)
        return Span.named(self.declarations[expression])

    def needed_by(self, code: str) -> dict[str, str]:
        """Those of the declarations that some C uses."""
        needed: dict[str, str] = {}
        for expression, name in reversed(self.declarations.items()):
            if re.search(rf"(?<![\w.>]){name}\.", " ".join([code, *needed])):
                needed[expression] = name
        return dict(reversed(needed.items()))

    def of(self, extent: Extent, sizes: Sequence[int]) -> Span:
        """The elements along an operand's axis that this part of the layer needs."""
        if extent.follows is None:
            return Span(0, extent.size)
        start, count = span = self.loops[extent.follows]
        if isinstance(start, int) and isinstance(count, int):
            first, last = extent.span(start, start + count)
            return Span(first, last - first)
        if extent.listed:
            return self.declare("in_rows", f"listed_span({reaches_of(extent.listed).name}, {span.arguments})")
        if extent.is_plain(sizes[extent.follows]):
            return Span(over(start, extent.multiplier), over(count, extent.multiplier))
        reach = ", ".join(map(str, (*extent.reach, extent.size)))
        return self.declare(f"in_{extent.follows.name.lower()}", f"window({span.arguments}, {reach})")

    def padding_before(self, loop: Loop, reach: Reach) -> Term:
        start = self.loops[loop].start
        if isinstance(start, int) or not reach.padding:
            return reach.padding_before(start if isinstance(start, int) else 0)
        return f"within({minus(reach.padding, times(start, reach.stride))}, {reach.padding})"


def offset(outer: Sequence[Span], inner: Sequence[Span]) -> Term:
    """How many elements into the dense box `outer` the box `inner` starts."""
    counts = [span.length for span in outer]
    return plus(*(times(minus(inner[i].start, outer[i].start), *counts[i + 1 :]) for i in range(len(outer))))
