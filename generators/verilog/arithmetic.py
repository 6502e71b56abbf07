"""Sums, products and roundings of whole words."""

import math

from graphrewrite.generators.dataflow.layers.arithmetic import Operation
from graphrewrite.generators.dataflow.resources import ECP5, Resources
from graphrewrite.generators.verilog.circuit import Circuit, Signal, signed
from graphrewrite.matchers.analysis.ranges import Range


def named(operation: Operation) -> str:
    """As the library's OPERATION parameter."""
    return f'"{operation[:3].lower()}"'


def spend_on(circuit: Circuit, operation: Operation, bits: float) -> None:
    """An extreme compares and then chooses."""
    circuit.spend(adders=bits * (2 if operation in ("Maximum", "Minimum") else 1))


def _aligned(circuit: Circuit, *operands: Signal) -> list[Signal]:
    time = max(x.time for x in operands)
    return [circuit.signed(circuit.at(x, time)) for x in operands]


def operate(circuit: Circuit, operation: Operation, a: Signal, b: Signal, result: Range, name: str) -> Signal:
    if operation == "Multiply":
        return multiply(circuit, a, b, result)
    a, b = _aligned(circuit, a, b)
    y = circuit.signal(name, signed(result), a.lanes, a.time + 1)
    widths = {"A_BITS": a.bits, "B_BITS": b.bits, "Y_BITS": y.bits}
    circuit.add("operate", {"OPERATION": named(operation), "LANES": a.lanes, **widths}, a=a, b=b, y=y)
    spend_on(circuit, operation, y.width)
    return y


def tree(circuit: Circuit, operation: Operation, x: Signal, terms: int, result: Range, priced: bool = True) -> Signal:
    """Combines the parts of a word, which is [term, lane]."""
    x = circuit.signed(x)
    if terms == 1:
        return circuit.converted(x, signed(result))
    y = circuit.signal("combined", signed(result), x.lanes // terms, x.time + (terms - 1).bit_length())
    sizes = {"TERMS": terms, "LANES": y.lanes, "X_BITS": x.bits, "Y_BITS": y.bits}
    circuit.add("tree", {"OPERATION": named(operation), **sizes}, x=x, y=y)
    spend_on(circuit, operation, priced * (terms - 1) * y.lanes * (x.bits + (operation == "Add")))
    return y


def multiply(circuit: Circuit, a: Signal, b: Signal, result: Range) -> Signal:
    a, b = _aligned(circuit, a, b)

    def pieces(dsp: tuple[int, int]) -> int:
        return math.prod(math.ceil((x.bits - 1) / (bits - 1)) for x, bits in zip((a, b), dsp, strict=True))

    wide, narrow = circuit.family.dsp_bits
    dsp = min((wide, narrow), (narrow, wide), key=pieces)
    spaced = circuit.family is ECP5
    y = circuit.signal("product", signed(result), a.lanes, a.time + 2 + 2 * spaced + (pieces(dsp) - 1).bit_length())
    widths = {"A_BITS": a.bits, "B_BITS": b.bits, "Y_BITS": y.bits, "DSP_A": dsp[0], "DSP_B": dsp[1]}
    circuit.add("multiply", {"LANES": a.lanes, **widths, "SPACED": int(spaced)}, a=a, b=b, y=y)
    joining = (pieces(dsp) - 1) * (y.bits - narrow + 1) * a.lanes
    circuit.spend(adders=joining, blocks=Resources(dsps=pieces(dsp) * a.lanes))
    return y
