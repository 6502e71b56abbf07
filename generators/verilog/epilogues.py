"""A layer's elementwise steps as a pipeline."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch

import numpy as np

from graphrewrite.core.fixedpoint import INT32_MAX
from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.epilogue import Clamp, EpilogueOp, Lookup, MulAdd, Scale, Thresholds
from graphrewrite.generators.dataflow.layers.base import Element
from graphrewrite.generators.dataflow.lowering import RangedOp, by_lane
from graphrewrite.generators.verilog.arithmetic import multiply, operate
from graphrewrite.generators.verilog.circuit import READ_CYCLES, Circuit, Signal, Strobe, number, signed, unsigned
from graphrewrite.matchers.analysis.ranges import Range


def through(circuit: Circuit, steps: Sequence[RangedOp], x: Signal, each: Strobe) -> Signal:
    for step in steps:
        circuit.heading(f"{step.op.name.capitalize()}, to {step.result.low} .. {step.result.high}")
        x = _step(step.op, circuit, circuit.converted(x, signed(step.operand)), each, step)
    return x


def _folds(rows: Array, x: Signal) -> int:
    return len(rows) // int(np.gcd(len(rows), x.lanes))


def _beside(
    circuit: Circuit, name: str, rows: Array, x: Signal, each: Strobe, element: Element | None = None
) -> Signal:
    """Each lane's constant, at the time of x."""
    shape = _folds(rows, x), x.lanes
    return circuit.constants(
        name, element or signed(Range.of(rows)), shape, partial(by_lane, rows, x.lanes), each, x.time
    )


def _times(circuit: Circuit, x: Signal, factors: Array, each: Strobe) -> Signal:
    limits = Range.of(factors)
    result = x.element.range.times(limits)
    if len(factors) == 1 and limits.low > 0 and limits.low.bit_count() == 1:
        return circuit.converted(x, signed(result), limits.low.bit_length() - 1)
    return multiply(circuit, x, _beside(circuit, "factor", factors, x, each), result)


def _looked_up(
    circuit: Circuit,
    name: str,
    rows: Array,
    entries: Callable[[Array], Array],
    limits: Range,
    index: Signal,
    each: Strobe,
) -> Signal:
    """Each lane has a memory. `entries` gives its words from its rows, with one for each index."""
    folds, y = _folds(rows, index), circuit.signal(name, Element(limits), index.lanes, index.time + READ_CYCLES)
    fold = circuit.counter(name, folds, each.at(index.time), "value") if folds > 1 else []

    def words(lane: int) -> Array:
        return entries(rows[(np.arange(folds) * index.lanes + lane) % len(rows)]).reshape(-1, 1)

    files = [circuit.file(name, y.bits, partial(words, lane)) for lane in range(index.lanes if len(rows) > 1 else 1)]
    for lane in range(index.lanes):
        address = ", ".join([*fold, f"{index.text}[{lane * index.bits}+:{index.bits}]"])
        data = f"{y.text}[{lane * y.bits}+:{y.bits}]"
        circuit.rom(files[lane % len(files)], folds << index.bits, y.bits, f"{{{address}}}", data)
    return y


@singledispatch
def _step(op: EpilogueOp, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    raise NotImplementedError(op.name)


@_step.register
def _(op: MulAdd, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    x = _times(circuit, x, op.factor, each)
    if not op.term.any():
        return circuit.converted(x, signed(step.result))
    return operate(circuit, "Add", x, _beside(circuit, "term", op.term, x, each), step.result, "sum")


@_step.register
def _(op: Scale, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    least = int(op.shift.min())
    extras = op.shift - least

    def rounded(product: Signal) -> Signal:
        twice = op.ties == "twice"
        extra = _beside(circuit, "extra_shift", extras, product, each, Element(Range.of(extras)))
        y = circuit.signal("rounded", signed(step.result), x.lanes, product.time + 2 + twice)
        widths = {"X_BITS": product.bits, "Y_BITS": y.bits, "SHIFT": least, "EXTRA_BITS": extra.bits}
        circuit.add("round", {"LANES": x.lanes, **widths, "TWICE": int(twice)}, x=product, extra=extra, y=y)
        shifter = y.width * -(-extra.bits // 2) * bool(extras.any())
        circuit.spend(logic=shifter, adders=twice * x.lanes * max(product.bits - 30, 1), registers=2 * y.width)
        return y

    if op.ties != "even":
        return rounded(_times(circuit, x, op.multiplier, each))
    if (op.multiplier == INT32_MAX).any():  # Adding 1 to such a multiplier would overflow.
        products = [_times(circuit, x, np.minimum(op.multiplier + tip, INT32_MAX), each) for tip in (-1, 1)]
        products = [circuit.at(product, max(other.time for other in products)) for product in products]
    else:
        product = _times(circuit, x, op.multiplier, each)
        limits, late = product.element.range.times(Range(-2, 2)), circuit.at(x, product.time)
        products = [
            operate(circuit, "Subtract", product, late, limits, "less"),
            operate(circuit, "Add", product, late, limits, "more"),
        ]
    less, more = map(rounded, products)
    y = circuit.signal("even", less.element, x.lanes, less.time + 1)
    circuit.add("even", {"LANES": x.lanes, "BITS": y.bits}, less=less, more=more, y=y)
    circuit.spend(adders=y.width)
    return y


@_step.register
def _(op: Clamp, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    y = circuit.signal("clamped", signed(step.result), x.lanes, x.time + 2)
    limits = {"LOW": number(step.result.low, y.bits), "HIGH": number(step.result.high, y.bits)}
    circuit.add("clamp", {"LANES": x.lanes, "X_BITS": x.bits, "Y_BITS": y.bits, **limits}, x=x, y=y)
    circuit.spend(logic=x.width / 2, adders=y.width, registers=y.width)
    return y


@_step.register
def _(op: Thresholds, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    levels, rows = op.count.bit_length(), op.thresholds
    count = Signal("'0", unsigned(1), x.lanes, x.time)
    for level in range(levels):
        apart = 1 << (levels - level)
        middles = rows[:, apart // 2 - 1 :: apart]
        if level:
            threshold = circuit.signed(
                _looked_up(circuit, "thresholds", middles, np.asarray, Range.of(middles), count, each)
            )
            x, count = circuit.at(x, threshold.time), circuit.at(count, threshold.time)
        else:
            threshold = _beside(circuit, "thresholds", middles[:, 0], x, each)
        y = circuit.signal("reached", unsigned(level + 1), x.lanes, x.time + 1)
        widths = {"X_BITS": x.bits, "THRESHOLD_BITS": threshold.bits, "KNOWN_BITS": count.bits, "Y_BITS": y.bits}
        circuit.add("search", {"LANES": x.lanes, **widths}, x=x, threshold=threshold, known=count, y=y)
        circuit.spend(adders=x.width)
        count = y
    return count


@_step.register
def _(op: Lookup, circuit: Circuit, x: Signal, each: Strobe, step: RangedOp) -> Signal:
    """The lowest bits of x tell its values apart, so they are the address."""
    length = op.table.shape[1]
    index = circuit.converted(x, unsigned(max((length - 1).bit_length(), 1)))

    def entries(rows: Array) -> Array:
        return rows[:, np.minimum((np.arange(2**index.bits) - op.first) % 2**index.bits, length - 1)]

    return _looked_up(circuit, "entries", op.table, entries, step.result, index, each)
