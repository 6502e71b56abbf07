"""The circuit of each kind of layer."""

from collections.abc import Sequence
from functools import singledispatch

from attrs import frozen

from graphrewrite.generators.dataflow.layers import arithmetic, movement
from graphrewrite.generators.dataflow.layers.base import Element, Finishing, Folding, StreamLayer, divisors
from graphrewrite.generators.dataflow.lowering import lowered
from graphrewrite.generators.dataflow.resources import Family, Resources
from graphrewrite.generators.verilog import costs
from graphrewrite.generators.verilog.arithmetic import named, operate, spend_on, tree
from graphrewrite.generators.verilog.circuit import READ_CYCLES, Circuit, Parameters, Signal, Strobe, number, signed
from graphrewrite.generators.verilog.epilogues import through
from graphrewrite.generators.verilog.products import Products
from graphrewrite.matchers.analysis.ranges import Range

_CLAIM = "out0_claim"
_HANDSHAKE = {"available": "in0_available", "take": "in0_take", "room": "out0_room", "claim": _CLAIM}


@frozen(cache_hash=True)
class RtlEstimator:
    family: Family

    def layer(self, layer: StreamLayer, folding: Folding) -> tuple[Resources, int]:
        circuit = circuit_of(layer, folding, self.family)
        return circuit.cost, circuit.latency

    def fifo(self, depth: int, bits: int) -> Resources:
        return costs.fifo(self.family, depth, bits)


def port_depth(latency: int) -> int:
    """The depth of an output port's FIFO, with which it can give a word in each cycle."""
    return latency + 2


def circuit_of(layer: StreamLayer, folding: Folding, family: Family, prefix: str | None = None) -> Circuit:
    circuit, lanes = Circuit(family, prefix), layer.lanes(folding)[0]
    inputs = [
        circuit.converted(Signal(f"in{port}_data", stream.wire, lanes, READ_CYCLES), stream.element)
        for port, stream in enumerate(layer.inputs)
    ]
    claims = circuit.strobe(_CLAIM)
    y = _built(layer, circuit, folding, claims, *inputs)
    circuit.heading("Output")
    for port, stream in enumerate(layer.outputs):
        circuit.assign(f"out{port}_data", circuit.converted(circuit.converted(y, stream.element), stream.wire).text)
        circuit.assign(f"out{port}_push", claims.at(y.time))
    circuit.latency = y.time
    if layer.inputs[0].port:
        circuit.spend(blocks=costs.fifo(family, 2, inputs[0].width))
    if layer.outputs[0].port:
        circuit.spend(logic=6, blocks=costs.fifo(family, port_depth(y.time), y.lanes * layer.outputs[0].wire.bits))
    return circuit


def _passes(circuit: Circuit, reads: Sequence[str], writes: Sequence[str]) -> None:
    """Defines `pass`, from when it reads each input and writes each output. An empty condition always holds."""
    ends = [(f"in{port}_available", f"in{port}_take", when) for port, when in enumerate(reads)]
    ends += [(f"out{port}_room", f"out{port}_claim", when) for port, when in enumerate(writes)]
    circuit.assign("pass", " && ".join(f"({flag} || !({when}))" if when else flag for flag, _, when in ends))
    for _, strobe, when in ends:
        circuit.assign(strobe, f"pass && {when}" if when else "pass")
    circuit.spend(adders=len(ends))


def _phase(circuit: Circuit, name: str, count: int, first: int, end: int) -> str:
    active = circuit.wire(name)
    circuit.add("phase", {"COUNT": count, "FIRST": first, "END": end}, step="pass", active=active, last="")
    circuit.spend(logic=4, blocks=costs.counter(circuit.family, count))
    return active


def _finished(circuit: Circuit, layer: Finishing, x: Signal, each: Strobe) -> Signal:
    return through(circuit, lowered(layer.epilogue, layer.raw), x, each)


@singledispatch
def _built(layer: StreamLayer, circuit: Circuit, folding: Folding, claims: Strobe, *inputs: Signal) -> Signal:
    """Adds a layer's control and its datapath, and gives the word that it writes."""
    circuit.wire("pass")
    _passes(circuit, [""] * len(inputs), [""] * len(layer.outputs))
    return inputs[0]


_in_step = _built.dispatch(StreamLayer)


@_built.register
def _(layer: arithmetic.Map, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    return _finished(circuit, layer, _in_step(layer, circuit, folding, claims, x), claims)


@_built.register
def _(layer: arithmetic.Join, circuit: Circuit, folding: Folding, claims: Strobe, *inputs: Signal) -> Signal:
    _in_step(layer, circuit, folding, claims, *inputs)
    left, right = (
        through(circuit, lowered(stage, x.element.range), x, claims)
        for stage, x in zip((layer.left, layer.right), inputs, strict=True)
    )
    circuit.heading(layer.operation)
    return _finished(circuit, layer, operate(circuit, layer.operation, left, right, layer.raw, "joined"), claims)


def _repeated(circuit: Circuit, x: Signal, settings: dict[str, int], go: str, last_fold: str = "") -> Signal:
    words, repeats = settings["FOLDS"] * settings["WIDTH"], settings["PIXEL_REPEATS"] * settings["ROW_REPEATS"] > 1
    y = circuit.signal("repeated", x.element, x.lanes, x.time + (0 if not repeats else 1 if words == 1 else 3))
    flags = {"available": "in0_available", "take": "in0_take", "go": go, "pass": circuit.wire("pass")}
    circuit.add("repeat", {"BITS": x.width, **settings}, **flags, last_fold=last_fold, x=x, y=y)
    for count in settings.values():
        circuit.spend(logic=1, blocks=costs.counter(circuit.family, count))
    if repeats and words > 1:
        circuit.spend(registers=3 * words.bit_length(), blocks=costs.ram(circuit.family, words, x.width))
    return y


@_built.register
def _(layer: movement.Upsample, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    y = _repeated(circuit, x, layer.settings(folding), "out0_room")
    circuit.assign(_CLAIM, "pass")
    return y


@_built.register
def _(layer: arithmetic.MatrixVector, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    rows, columns = layer.folds(folding)
    circuit.heading(f"The vector of {columns} words, again for each of {rows} groups of rows")
    last, passes = circuit.wire("last_column"), circuit.strobe("pass")
    repeats = {"FOLDS": columns, "WIDTH": 1, "PIXEL_REPEATS": rows, "ROW_REPEATS": 1}
    x = _repeated(circuit, x, repeats, f"out0_room || !{last}", last)
    circuit.assign(_CLAIM, f"pass && {last}")
    terms, excess = Products(circuit, layer, folding, passes).summed(x)
    if columns == 1 and not excess:
        return _finished(circuit, layer, circuit.converted(terms, signed(layer.raw)), claims)
    circuit.heading("Sums")
    sums = circuit.signal("sums", signed(layer.raw), folding.pe, terms.time + 1)
    widths: Parameters = {
        "X_BITS": terms.bits,
        "Y_BITS": sums.bits,
        "START": number(-excess * layer.weights.shape[1], sums.bits),
    }
    strobes = {"pass": passes.at(terms.time), "last": claims.at(terms.time)}
    circuit.add("accumulate", {"LANES": folding.pe, **widths}, **strobes, x=terms, y=sums)
    circuit.spend(adders=sums.width, registers=sums.width)
    return _finished_in_turns(circuit, layer, sums, claims, max(divisors(folding.pe, columns)))


def _finished_in_turns(circuit: Circuit, layer: Finishing, x: Signal, claims: Strobe, turns: int) -> Signal:
    """Results that come at least `turns` cycles apart need only that share of the epilogue's lanes."""
    if turns == 1 or all(
        step.op.name == "affine" and step.op.period == 1 for step in lowered(layer.epilogue, layer.raw)
    ):
        return _finished(circuit, layer, x, claims)
    circuit.heading(f"The lanes take {turns} turns in the epilogue")
    part = circuit.signal("turn", x.element, x.lanes // turns, x.time + 1)
    circuit.add("serialize", {"BITS": part.width, "WORDS": turns}, load=claims.at(x.time), x=x, y=part)
    start = part.time - READ_CYCLES
    claims.at(start + turns)
    each = circuit.strobe(circuit.wire("in_turn", expression=f"|{_CLAIM}_ago[{start}+:{turns}]"), start)
    circuit.spend(logic=turns / 5, adders=x.width - part.width)
    part = circuit.converted(_finished(circuit, layer, part, each), layer.outputs[0].element)
    y = circuit.signal("collected", part.element, x.lanes, part.time + turns)
    circuit.add("collect", {"BITS": part.width, "WORDS": turns}, x=part, y=y)
    circuit.spend(registers=y.width)
    return y


@_built.register
def _(layer: arithmetic.PerChannel, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    settings, passes = layer.settings(folding), circuit.strobe(circuit.wire("pass"))
    folds, result = settings["FOLDS"], signed(layer.raw)
    (last_fold,) = circuit.counter("fold", folds, "pass", "last")
    first, last = circuit.counter("step", settings["STEPS"], f"pass && {last_fold}", "first", "last")
    _passes(circuit, [""], [last])
    operation: arithmetic.Operation = layer.operation if isinstance(layer, arithmetic.Reduce) else "Add"
    if isinstance(layer, arithmetic.WithWeights):
        terms, excess = Products(circuit, layer, folding, passes).summed(x)
        start = -excess * layer.count
    else:
        limits = x.element.range.times(Range(1, folding.simd if operation == "Add" else 1))
        terms = tree(circuit, operation, x, folding.simd, limits)
        start = {"Maximum": layer.raw.low, "Minimum": layer.raw.high}.get(operation, 0)
    circuit.heading("Partial results")
    y = circuit.signal("results", result, folding.pe, terms.time + 1)
    sizes: Parameters = {
        "FOLDS": folds,
        "LANES": y.lanes,
        "X_BITS": terms.bits,
        "Y_BITS": y.bits,
        "START": number(start, y.bits),
    }
    strobes = {"next": passes.at(terms.time - READ_CYCLES), "first": circuit.strobe(first).at(terms.time)}
    circuit.add("combine", {"OPERATION": named(operation), **sizes}, **strobes, x=terms, y=y)
    spend_on(circuit, operation, y.width)
    store = costs.ram(circuit.family, folds, y.width) if folds >= 4 else costs.delay(circuit.family, y.width, folds - 1)
    circuit.spend(adders=y.width, blocks=store + costs.counter(circuit.family, folds))
    return _finished(circuit, layer, y, claims)


@_built.register
def _(layer: arithmetic.LabelSelect, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    folds, passes, x = layer.settings(folding)["FOLDS"], circuit.strobe(circuit.wire("pass")), circuit.signed(x)
    _passes(circuit, [""], circuit.counter("fold", folds, "pass", "last"))
    cycles = 2 + ((x.lanes - 1).bit_length() if layer.labels == 1 else 0)
    y = circuit.signal("labels", Element(Range(0, layer.count - 1)), layer.labels, x.time + cycles)
    sizes = {"LANES": x.lanes, "FOLDS": folds, "LABELS": y.lanes, "X_BITS": x.bits, "Y_BITS": y.bits}
    circuit.add("labels", sizes, **{"pass": passes.at(x.time)}, x=x, y=y)
    spend_on(circuit, "Maximum", (x.lanes + 1) * y.lanes * (x.bits + y.bits))
    return y


@_built.register
def _(layer: movement.WidthConverter, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    settings = layer.settings(folding)
    unit, wide, narrow = settings["UNIT"] * x.bits, folding.simd // settings["UNIT"], folding.pe // settings["UNIT"]
    if wide == narrow and not settings["PADDED"]:
        return _in_step(layer, circuit, folding, claims, x)
    frame = (
        {"CYCLES": layer.cycles(folding), "READING_CYCLES": settings["READING_CYCLES"]} if settings["PADDED"] else {}
    )
    y = circuit.signal("regrouped", x.element, folding.pe, x.time + 1 + (wide > 1))
    circuit.add("regroup", {"UNIT_BITS": unit, "IN": wide, "OUT": narrow, **frame}, **_HANDSHAKE, x=x, y=y)
    # A LUT is a stage of a barrel shifter that chooses among four.
    stages = (wide - 1).bit_length()
    shifter = sum(min(narrow + 2**rest - 1, narrow * 2**rest) for rest in [max(n - 2, 0) for n in range(stages, 0, -2)])
    control = 4 + max(wide, narrow).bit_length() + 2 * stages + 12 * settings["PADDED"]
    circuit.spend(logic=shifter * unit + control, registers=(wide + narrow - 1) * unit)
    return y


@_built.register
def _(layer: movement.Select, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    circuit.wire("pass")
    _passes(circuit, [""], [_phase(circuit, "keeps", *layer.settings(folding).values())])
    return x


@_built.register
def _(layer: movement.Concatenate, circuit: Circuit, folding: Folding, claims: Strobe, *inputs: Signal) -> Signal:
    circuit.wire("pass")
    words, others = layer.settings(folding).values()
    first = _phase(circuit, "takes_first", words + others, 0, words)
    _passes(circuit, [first, f"!{first}"], [""])
    a, b = (circuit.converted(x, layer.outputs[0].element) for x in inputs)
    y = circuit.signal("chosen", a.element, a.lanes, a.time + 1)
    circuit.assign(y.text, f"{circuit.strobe(first).at(a.time)} ? {a.text} : {b.text}", registered=True)
    circuit.spend(adders=y.width)
    return y


@_built.register
def _(layer: movement.SlidingWindow, circuit: Circuit, folding: Folding, claims: Strobe, x: Signal) -> Signal:
    settings, x = layer.settings(folding), circuit.converted(x, layer.outputs[0].element)
    fill = number(int(layer.fill > 0) if x.element.bipolar else layer.fill, x.bits)
    y = circuit.signal("windows", x.element, x.lanes * folding.simd, x.time + 3)
    sizes: Parameters = {"BITS": x.width, "TAPS": folding.simd, **settings, "FILL": f"{{{x.lanes}{{{fill}}}}}"}
    circuit.add("window", sizes, **_HANDSHAKE, x=x, y=y)
    address = max((settings["BUFFERED_PIXELS"] * settings["FOLDS"] - 1).bit_length(), 1)
    checks = sum(size.bit_length() + 2 for size in layer.shape[1:3]) * layer.window.padded
    circuit.spend(logic=20 + 2 * address + folding.simd * (address + checks), adders=(2 + folding.simd) * address)
    circuit.spend(registers=y.width + 30, blocks=costs.ram(circuit.family, 2**address, x.width) * folding.simd)
    return y
