"""Sums of narrow products, as a compressor tree: a product's bits are gates, and LUTs count those of one column."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphrewrite.generators.dataflow.layers.base import Element
from graphrewrite.generators.verilog.arithmetic import tree
from graphrewrite.generators.verilog.circuit import Circuit, Signal, signed, unsigned
from graphrewrite.matchers.analysis.ranges import Range

_MOST_ROWS = 4
"""The height, in bits, at which a heap goes to adders on the carry chain, since counters save nothing below it."""
_TERNARY = Range(-1, 1)


class Gate(NamedTuple):
    """One bit of a product, of two bits of its factors. These are x0, x1... and w0, w1..."""

    column: int
    a: str
    b: str
    xor: bool = False
    """It is an AND otherwise."""
    inverted: bool = False
    negative: bool = False
    """It counts as minus its column. So it goes in inverted once more, and the sum is too great by that column."""
    narrow: bool = True
    """It has two inputs, so one LUT can count three such gates."""


class Bits(NamedTuple):
    """So many bits for each lane, with the lanes of each bit side by side."""

    text: str
    height: int


def _gates(x: Element, w: Element) -> Iterator[Gate]:
    if x.bipolar and w.bipolar:
        yield Gate(0, "{x0}", "{w0}", xor=True, inverted=True)
    elif x.bipolar or w.bipolar:
        # Negating is inverting and adding one.
        sign, name, other = ("{x0}", "w", w) if x.bipolar else ("{w0}", "x", x)
        for bit in range(other.bits):
            top = other.signed and bit == other.bits - 1
            yield Gate(bit, sign, f"{{{name}{bit}}}", xor=True, inverted=True, negative=top)
        yield Gate(0, sign, sign, inverted=True)
        if not other.signed:
            yield Gate(other.bits, sign, sign, inverted=True, negative=True)
    elif x.bits == w.bits == 2 and x.range.within(_TERNARY) and w.range.within(_TERNARY):
        yield Gate(0, "{x0}", "{w0}")
        yield Gate(1, "{x0} & {w0}", "({x1} ^ {w1})", negative=True, narrow=False)
    else:
        for i in range(x.bits):
            for j in range(w.bits):
                negative = (x.signed and i == x.bits - 1) != (w.signed and j == w.bits - 1)
                yield Gate(i + j, f"{{x{i}}}", f"{{w{j}}}", negative=negative)


def _joined(parts: list[Bits]) -> Bits:
    text = ", ".join(part.text for part in reversed(parts))
    return Bits(f"{{{text}}}" if len(parts) > 1 else text, sum(part.height for part in parts))


class _Heap:
    """For each column, the bits that have its weight."""

    def __init__(self, circuit: Circuit, lanes: int, width: int, kept: bool) -> None:
        self.circuit, self.lanes, self.width, self.kept = circuit, lanes, width, kept
        self.columns: dict[int, list[Bits]] = defaultdict(list)

    def _new(self, column: int, height: int) -> str:
        if column >= self.width:
            return ""
        self.columns[column].append(Bits(self.circuit.wire(f"column{column}", height * self.lanes), height))
        return self.columns[column][-1].text

    def add_gates(self, gates: list[Gate], copies: int) -> None:
        """Puts so many copies of some gates of one column on the heap, a cycle later."""
        circuit, lanes, column = self.circuit, self.lanes, gates[0].column
        groups, rest = divmod(len(gates) * copies, 3) if gates[0].narrow else (0, len(gates) * copies)
        circuit.spend(logic=2 * groups * lanes, adders=rest * lanes)

        def side_by_side(texts: Iterable[str]) -> str:
            return _joined([Bits(text, copies) for text in texts]).text

        if not groups:
            texts = (f"{'~' * (g.inverted != g.negative)}({g.a} {'^' if g.xor else '&'} {g.b})" for g in gates)
            circuit.assign(self._new(column, rest), side_by_side(texts), registered=True)
            return
        flags = {"XOR": [gate.xor for gate in gates], "INVERTED": [gate.inverted != gate.negative for gate in gates]}
        masks = {
            key: side_by_side(f"{{{copies * lanes}{{1'b{bit:d}}}}}" for bit in bits) for key, bits in flags.items()
        }
        a, b = side_by_side(gate.a for gate in gates), side_by_side(gate.b for gate in gates)
        counts = {"ones": self._new(column, groups + rest), "twos": self._new(column + 1, groups)}
        circuit.add(
            "count_gates", {"LANES": lanes, "GROUPS": groups, "REST": rest, **masks}, self.kept, a=a, b=b, **counts
        )

    def count(self, column: int, bits: Bits) -> None:
        """Puts the counts of groups of six bits on the heap, a cycle later. Five bits are nearly a group."""
        circuit, lanes = self.circuit, self.lanes
        if bits.height % 6 == 5:
            bits = _joined([bits, Bits(f"{lanes}'b0", 1)])
        groups, rest = divmod(bits.height, 6)
        ones = self._new(column, groups + rest)
        circuit.spend(logic=groups * lanes * (3 if circuit.family.lut_inputs == 6 else 4.5), registers=rest * lanes)
        if not groups:
            circuit.assign(ones, bits.text, registered=True)
            return
        carries = {"twos": self._new(column + 1, groups), "fours": self._new(column + 2, groups)}
        sizes = {"LANES": lanes, "INPUTS": 6, "GROUPS": groups, "REST": rest}
        circuit.add("count", sizes, True, x=bits.text, ones=ones, **carries)

    @property
    def height(self) -> int:
        return max(sum(part.height for part in parts) for parts in self.columns.values())


def counted(
    circuit: Circuit, planes: dict[str, str], x: Signal, w: Element, pe: int, simd: int, constant: bool
) -> tuple[Signal, int]:
    """Sums `simd` products in each of `pe` lanes. Gives the sums, and by how much each product makes them too great.

    `planes` has each bit of the factors, as [simd, pe]. Synthesis must see into the gates of `constant` weights.
    """
    gates = list(_gates(x.element, w))
    most = simd * sum(1 << gate.column for gate in gates)
    heap, time = _Heap(circuit, pe, most.bit_length(), kept=not constant), x.time + 1
    groups: dict[tuple[int, bool], list[Gate]] = defaultdict(list)
    for gate in gates:
        groups[gate.column, gate.narrow].append(gate._replace(a=gate.a.format_map(planes), b=gate.b.format_map(planes)))
    for group in groups.values():
        heap.add_gates(group, simd)
    while heap.height > _MOST_ROWS:
        columns, heap.columns, time = heap.columns, defaultdict(list), time + 1
        for column, parts in sorted(columns.items()):
            heap.count(column, _joined(parts))

    # A column of zeros on top makes the rows signed numbers.
    height, filled, heights = heap.height, [], []
    for column in range(heap.width + 1):
        heights.append(sum(part.height for part in heap.columns[column]))
        filled += heap.columns[column] + [Bits(f"{(height - heights[-1]) * pe}'b0", 0)] * (heights[-1] < height)
    rows = circuit.signal("rows", unsigned(heap.width + 1), height * pe, time)
    circuit.add("transpose", {"ROWS": rows.bits, "COLUMNS": rows.lanes}, x=_joined(filled).text, y=rows)
    circuit.spend(adders=pe * (sum(max(count - 1, 0) for count in heights) + 2 * (height - 1)))
    sums = tree(
        circuit, "Add", rows._replace(element=signed(Range(0, 2**heap.width - 1))), height, Range(0, most), False
    )
    return sums, sum(1 << gate.column for gate in gates if gate.negative)
