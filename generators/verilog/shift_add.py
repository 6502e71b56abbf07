"""A product with a constant matrix, as shifts and additions. Rows share the sums that they have in common."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.generators.verilog.circuit import Circuit, Signal, signed
from graphrewrite.matchers.analysis.ranges import Range

_NEIGHBOURS = 24
"""A term looks for its partner among so many of the next, which keeps the time linear."""


class Term(NamedTuple):
    """sign * 2**shift times a value of the level before."""

    source: int
    shift: int
    sign: int


class AdderNode(NamedTuple):
    text: str
    range: Range


Pair = tuple[Term, ...]
"""One or two terms, of which the first is positive and one has no shift."""


def _digits(weights: Array) -> tuple[Array, Array]:
    """The bits that are 1 and those that are -1, in the signed form with the fewest."""
    triple = 3 * weights
    return (triple & ~weights) >> 1, (weights & ~triple) >> 1


def _terms(row: Array) -> list[Term]:
    return sorted(
        Term(int(source), shift, sign)
        for sign, masks in zip((1, -1), _digits(row), strict=True)
        for source in np.flatnonzero(masks)
        for shift in range(int(masks[source]).bit_length())
        if masks[source] >> shift & 1
    )


def _factored(*terms: Term) -> tuple[Pair, int, int]:
    shift, sign = min(term.shift for term in terms), terms[0].sign
    return tuple(Term(term.source, term.shift - shift, term.sign * sign) for term in terms), shift, sign


def _halved(rows: list[list[Term]]) -> tuple[list[Pair], list[list[Term]]]:
    """Pairs off the terms of each row, the most common pairs first. Gives the pairs, and the rows in terms of them."""
    places: dict[Pair, list[tuple[int, Term, Term]]] = defaultdict(list)
    for number, row in enumerate(rows):
        for index, first in enumerate(row):
            for second in row[index + 1 : index + 1 + _NEIGHBOURS]:
                places[_factored(first, second)[0]].append((number, first, second))
    left = [set(row) for row in rows]
    chosen: list[list[tuple[Pair, int, int]]] = [[] for _ in rows]
    queue = sorted((-len(found), pair) for pair, found in places.items() if len(found) > 1)
    while queue:
        count, pair = heapq.heappop(queue)
        free = [place for place in places[pair] if left[place[0]].issuperset(place[1:])]
        if len(free) == -count:
            for number, first, second in free:
                if left[number].issuperset((first, second)):
                    left[number] -= {first, second}
                    chosen[number].append(_factored(first, second))
        elif len(free) > 1:
            heapq.heappush(queue, (-len(free), pair))
    for found, rest in zip(chosen, map(sorted, left), strict=True):
        found += [_factored(*rest[index : index + 2]) for index in range(0, len(rest), 2)]
    numbers = {pair: number for number, pair in enumerate(sorted({pair for row in chosen for pair, _, _ in row}))}
    return list(numbers), [sorted(Term(numbers[pair], shift, sign) for pair, shift, sign in row) for row in chosen]


def _summed(terms: Pair, nodes: list[AdderNode]) -> AdderNode:
    parts = [nodes[term.source].range.times(Range(*[term.sign << term.shift] * 2)) for term in terms]
    texts = (
        ("- " if sign < 0 else "+ ") + (f"({nodes[source].text} <<< {shift})" if shift else nodes[source].text)
        for source, shift, sign in terms
    )
    limits = Range(sum(part.low for part in parts), sum(part.high for part in parts))
    return AdderNode(" ".join(texts).removeprefix("+ ") or "0", limits)


def constant_products(circuit: Circuit, x: Signal, matrix: Array, result: Range) -> Signal:
    """Each level halves the terms of a row in a cycle, and a last one gives each row its sign."""
    x = circuit.signed(x)
    counts = np.bitwise_count(np.bitwise_or(*_digits(matrix))).sum(1)
    levels = max(int(counts.max()) - 1, 0).bit_length()
    y = circuit.signal("sums", signed(result), len(matrix), x.time + levels + 1)
    spread = int(np.abs(matrix).max()).bit_length() / 4
    circuit.spend(adders=int(counts.sum()) * (x.bits + 2 + spread) * max(len(matrix) ** -0.17, 0.5))
    if circuit.prefix is None:
        return y
    nodes = [AdderNode(f"$signed({x.text}[{lane * x.bits}+:{x.bits}])", x.element.range) for lane in range(x.lanes)]
    rows = list(map(_terms, matrix))
    for level in range(levels):
        pairs, rows = _halved(rows)
        sums, nodes = [_summed(pair, nodes) for pair in pairs], []
        for number, (text, limits) in enumerate(sums):
            name = circuit.wire(f"sum{level}_{number}", signed(limits).bits)
            circuit.assign(name, text, registered=True)
            nodes.append(AdderNode(f"$signed({name})", limits))
    for lane, row in enumerate(rows):
        circuit.assign(f"{y.text}[{lane * y.bits}+:{y.bits}]", _summed(tuple(row), nodes).text, registered=True)
    return y
