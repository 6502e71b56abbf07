"""Sums of narrow products, as a compressor tree: a product's bits are gates, and LUTs count those of one column."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from graphrewrite.generators.dataflow.layers.base import Element
from graphrewrite.generators.verilog.arithmetic import tree
from graphrewrite.generators.verilog.circuit import Circuit, Signal, signed, unsigned
from graphrewrite.matchers.analysis.ranges import Range

_MOST_ROWS = 4
"""Adders on the carry chain sum a heap that is this low as cheaply as counters do."""
_TERNARY = Range(-1, 1)


class Gate(NamedTuple):
    """One bit of a product, in terms of the bits x0, x1... and w0, w1... of its factors."""

    column: int
    expression: str
    negative: bool = False
    """It counts as minus its column. So it goes in inverted, and the sum is too great by that column."""
    narrow: bool = True
    """It has two inputs, so one LUT can count three such gates."""


class Bits(NamedTuple):
    """So many bits for each lane, with the lanes of each bit side by side."""

    text: str
    height: int


def _gates(x: Element, w: Element) -> Iterator[Gate]:
    if x.bipolar and w.bipolar:
        yield Gate(0, "{x0} ~^ {w0}")
    elif x.bipolar or w.bipolar:
        # Negating is inverting and adding one.
        sign, name, other = ("{x0}", "w", w) if x.bipolar else ("{w0}", "x", x)
        for bit in range(other.bits):
            yield Gate(bit, f"{sign} ~^ {{{name}{bit}}}", other.signed and bit == other.bits - 1)
        yield Gate(0, f"~{sign}")
        if not other.signed:
            yield Gate(other.bits, f"~{sign}", negative=True)
    elif x.bits == w.bits == 2 and x.range.within(_TERNARY) and w.range.within(_TERNARY):
        yield Gate(0, "{x0} & {w0}")
        yield Gate(1, "{x0} & {w0} & ({x1} ^ {w1})", negative=True, narrow=False)
    else:
        for i in range(x.bits):
            for j in range(w.bits):
                negative = (x.signed and i == x.bits - 1) != (w.signed and j == w.bits - 1)
                yield Gate(i + j, f"{{x{i}}} & {{w{j}}}", negative)


def _joined(parts: list[Bits]) -> Bits:
    text = ", ".join(part.text for part in reversed(parts))
    return Bits(f"{{{text}}}" if len(parts) > 1 else text, sum(part.height for part in parts))


class _Heap:
    """For each column, the bits that have its weight."""

    def __init__(self, circuit: Circuit, lanes: int, width: int) -> None:
        self.circuit, self.lanes, self.width = circuit, lanes, width
        self.columns: dict[int, list[Bits]] = defaultdict(list)

    def _new(self, name: str, column: int, height: int) -> str:
        if column >= self.width:
            return ""
        self.columns[column].append(Bits(self.circuit.wire(f"{name}{column}", height * self.lanes), height))
        return self.columns[column][-1].text

    def count(self, column: int, bits: Bits, inputs: int | None) -> None:
        """Puts the counts of groups of so many bits on the heap, a cycle later. Five bits are nearly a group of six."""
        circuit, lanes = self.circuit, self.lanes
        if inputs == 6 and bits.height % 6 == 5:
            bits = _joined([bits, Bits(f"{lanes}'b0", 1)])
        groups, rest = divmod(bits.height, inputs) if inputs else (0, bits.height)
        ones = self._new("column", column, groups + rest)
        circuit.spend(adders=0 if inputs == 6 else rest * lanes, registers=rest * lanes if inputs == 6 else 0)
        if not (inputs and groups):
            circuit.assign(ones, bits.text, registered=True)
            return
        twos, fours = (
            self._new("column", column + 1, groups),
            self._new("column", column + 2, groups) if inputs == 6 else "",
        )
        sizes = {"LANES": lanes, "INPUTS": inputs, "GROUPS": groups, "REST": rest}
        circuit.add("count", sizes, x=bits.text, ones=ones, twos=twos, fours=fours)
        circuit.spend(logic=groups * lanes * inputs.bit_length() * (1 if circuit.family.lut_inputs == 6 else 1.5))

    @property
    def height(self) -> int:
        return max(sum(part.height for part in parts) for parts in self.columns.values())


def counted(circuit: Circuit, planes: dict[str, str], x: Signal, w: Element, pe: int, simd: int) -> tuple[Signal, int]:
    """Sums `simd` products in each of `pe` lanes. Gives the sums, and by how much each product makes them too great.

    `planes` has each bit of the factors, as [simd, pe].
    """
    gates = list(_gates(x.element, w))
    most = simd * sum(1 << gate.column for gate in gates)
    heap, time = _Heap(circuit, pe, most.bit_length()), x.time + 1
    groups: dict[tuple[int, bool], list[Bits]] = defaultdict(list)
    for gate in gates:
        text = gate.expression.format_map(planes)
        groups[gate.column, gate.narrow].append(Bits(f"~({text})" if gate.negative else text, simd))
    for (column, narrow), parts in groups.items():
        bits = _joined(parts)
        heap.count(column, Bits(circuit.wire("gates", bits.height * pe, bits.text), bits.height), 3 if narrow else None)
    while heap.height > _MOST_ROWS:
        columns, heap.columns, time = heap.columns, defaultdict(list), time + 1
        for column, parts in sorted(columns.items()):
            heap.count(column, _joined(parts), 6)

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
