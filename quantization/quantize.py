"""Float graph and samples in, quantized graph and report out."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters
from graphrewrite.core.types import INT16, UINT8
from graphrewrite.quantization.audio import check_lengths, pcm_notes, pcm_types, signal_path
from graphrewrite.quantization.calibration import Calibration
from graphrewrite.quantization.cells import state_ends
from graphrewrite.quantization.convert import Converted, Plan, convert
from graphrewrite.quantization.equalize import equalized, equalizing_gains
from graphrewrite.quantization.error import GAINS, NORMALIZATIONS, Judge
from graphrewrite.quantization.io import io_type, with_io
from graphrewrite.quantization.mixed import RUINED_DB, FlashLimit, Search
from graphrewrite.quantization.normalize import normalized
from graphrewrite.quantization.observe import Sample
from graphrewrite.quantization.poles import near_poles
from graphrewrite.quantization.prepare import computes_reals, prepared
from graphrewrite.quantization.report import narrowing_notes, report, some_of, unused_notes, widening_note
from graphrewrite.quantization.samples import check_samples, divided
from graphrewrite.quantization.schemes import FLOAT, INNER, LAYER_SCHEMES, SCHEMES, Scheme
from graphrewrite.quantization.units import MixedUnitsError, Separation, separation

_MIXED = "the ranges of the channels or parts there differ too much for one scale"
_NEAR_A_POLE = "a division, a logarithm or a root would magnify the rounding of small values"


class Quantized(NamedTuple):
    graph: NNGraph
    report: dict[str, Any]
    """Totals, "layers" (a flat dictionary for each) and "notes" (sentences)."""


def quantize(
    graph: NNGraph,
    samples: Sequence[Sample],
    *,
    scheme: str = "int8",
    io: str | None = None,
    overrides: Mapping[str, str] = MappingProxyType({}),
    min_sqnr: float | None = None,
    max_flash: FlashLimit | None = None,
) -> Quantized:
    """Quantizes an optimized copy of the graph. A graph with state takes the samples as one stream.

    `io` is one of io.IO_TYPES, or None for the scheme's activations. `overrides` gives layers, by name, a
    scheme of their own or "float". Other layers get fewer bits until the model is within `max_flash`, or more
    until each part of each output has `min_sqnr` dB, also on a quarter of the samples that calibration doesn't see.
    With no `min_sqnr`, int8 gives 16 bits to the layers that 8 would ruin. With no `io`, so it does to an input or an
    output that would ruin the model whatever the layers have.
    """
    default = _scheme(scheme, SCHEMES)
    interface = _interface(default, io)
    if min_sqnr is not None and math.isnan(min_sqnr):
        raise RequestError("the least SQNR must be a number")
    reference = prepared(graph)
    check_lengths(reference)
    delicate = near_poles(reference) if default.activation_bits else set()
    asked = {
        node.name: _scheme(name, LAYER_SCHEMES)
        for layer, name in overrides.items()
        for node in _named(reference, layer)
    }
    has_reals = any(computes_reals(reference, node) for node in reference.layers())
    if not has_reals and any(value.qtype for node in reference for value in reference.results(node)):
        result = with_io(reference, io) if io else reference
        return Quantized(result, {"scheme": default.name, "layers": [], "notes": ["The model is quantized already."]})

    integers = any(each.activation_bits for each in (interface, default, *asked.values()))
    calibrating = integers or (min_sqnr, max_flash) != (None, None)
    if calibrating:
        check_samples(reference, samples)
    used, held_out = (samples, ()) if min_sqnr is None else divided(reference, samples)
    apart, wide, cause, mixed_ends = Separation(), SCHEMES["int16x8"], "", set[str]()
    # Whoever gives an SQNR has said what is good enough, and the search holds each part to it.
    may_widen = default is SCHEMES["int8"] and min_sqnr is None
    try:
        if integers:
            apart = separation(reference, used, default, interface, graph, min_sqnr is None)
    except MixedUnitsError as refusal:
        if io or not may_widen:
            raise
        apart = separation(reference, used, wide, wide, graph, True)
        cause, mixed_ends = refusal.cause, set(refusal.ends)
    balanced = normalized(reference, apart.normalizations)
    gains = equalizing_gains(balanced, used) if default.activation_bits else {}
    calibration = Calibration.on(equalized(balanced, gains), used if calibrating else (), apart)

    reasons = dict.fromkeys(apart.floats, _MIXED) | dict.fromkeys((node.name for node in delicate), _NEAR_A_POLE)
    audio = signal_path(calibration.graph, default, io)
    pcm = pcm_types(calibration.graph, audio, io, used)
    calibration.ranges.fix(pcm)
    pinned = {node.name: wide for node in audio} | dict.fromkeys(reasons, FLOAT) | asked
    nodes = dict.fromkeys([*audio, *calibration.graph.layers()])
    layers = [n for n in nodes if n.name in pinned or computes_reals(calibration.graph, n)]
    plan: Plan = {node: pinned.get(node.name, default) for node in layers}
    free = [node for node in plan if node.name not in pinned]
    states = state_ends(calibration.graph) if default.activation_bits == 8 and not io else []
    plan = {**plan, **dict.fromkeys(states, INNER)}
    judge = Judge(reference)
    search = Search(calibration, judge, [used, held_out] if held_out else [used], interface)

    def carry_out(plan: Plan, limit: FlashLimit | None) -> tuple[Converted, dict[str, Any]]:
        converted = convert(calibration, search.meet(plan, free, min_sqnr, limit), interface)
        converted.refusals.update({n: reasons[n.name] for n in layers if n.name in reasons and n.name not in asked})
        return converted, report(judge, converted, used, held_out)

    # Whether 8 bits ruin the model is judged with no budget, since wider activations don't make up for narrow weights.
    converted, summary = carry_out(plan, None if may_widen else max_flash)
    widened: list[Parameters] = []
    if may_widen and (cause or summary.get("sqnr_db", math.inf) < RUINED_DB):
        ends = [] if io else [node for node in _real_ends(calibration.graph) if node not in plan]
        rescue = Search(calibration, judge, [some_of(reference, used)], interface)
        plan = {**plan, **{node: wide if node.name in mixed_ends else interface for node in ends}}
        plan = rescue.rescued(plan, free, ends)
        widened = [node for node in (*ends, *free) if plan[node] is wide]
        cause = cause or f"8 would give only {summary['sqnr_db']:.1f} dB"
    if widened or (may_widen and max_flash is not None):
        converted, summary = carry_out(plan, max_flash)
    # The budget may have taken a layer's 16 bits away again.
    if widened := [node for node in widened if node not in free or converted.schemes[node].activation_bits != 8]:
        summary["notes"].insert(0, widening_note(calibration.graph, widened, cause))

    result = with_io(converted.graph, io) if io and io_type(io) is UINT8 else converted.graph
    result.metadata |= {GAINS: gains, NORMALIZATIONS: [list(each) for each in apart.normalizations]}
    summary["notes"] += narrowing_notes(converted, plan, summary.get("sqnr_db"), isinstance(max_flash, int))
    if states:
        summary["notes"].append(widening_note(calibration.graph, states, "they carry a recurrent layer's state"))
    summary["notes"] += [*pcm_notes(result, pcm), *unused_notes(apart.unused)]
    return Quantized(result, {"scheme": default.name} | summary)


def _real_ends(graph: NNGraph) -> list[Parameters]:
    """The nodes of its float inputs and outputs."""
    ends = zip((*(x.node for x in graph.inputs), *graph.output_nodes), graph.inputs + graph.outputs, strict=True)
    return [node for node, value in ends if value.dtype.is_float]


def _scheme(name: str, known: Mapping[str, Scheme]) -> Scheme:
    if name.lower() not in known:
        raise unknown("scheme", name, known)
    return known[name.lower()]


def _interface(scheme: Scheme, io: str | None) -> Scheme:
    if io is None:
        return scheme if scheme.activation_bits else FLOAT
    if io_type(io) is None:
        return FLOAT
    if io_type(io) is INT16:
        return SCHEMES["int16x8"]
    return scheme if scheme.activation_bits == 8 else SCHEMES["int8"]


def _named(graph: NNGraph, name: str) -> list[Parameters]:
    """The layers that do a named layer's work. A ReLU or a reshape stands for the layer whose result it passes on."""
    heirs = defaultdict(list)
    for node in graph.layers():
        for layer in node.origin.layers:
            heirs[layer].append(node)
    known = heirs | {node.name: [node] for node in graph.layers()}
    if name not in known:
        raise unknown("layer", name, known)
    nodes = [node for node in known[name] if computes_reals(graph, node)] or known[name][:1]
    while is_layer(nodes[0]) and not computes_reals(graph, nodes[0]):
        nodes = [graph.operands(nodes[0])[0].node]
    if not is_layer(nodes[0]):
        raise RequestError(f"layer {name!r} computes nothing in floating point, so it can't have a scheme")
    return nodes
