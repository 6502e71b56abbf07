"""What the user is told about a quantized graph."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from graphrewrite.core.footprint import HAS_CODEBOOKS
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters
from graphrewrite.core.progress import track
from graphrewrite.core.types import INT16
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.quantization.convert import Converted, Plan
from graphrewrite.quantization.error import Judge
from graphrewrite.quantization.flash import flash_bytes
from graphrewrite.quantization.observe import Sample
from graphrewrite.quantization.prepare import computes_reals
from graphrewrite.quantization.samples import Subset

REPORTED_SAMPLES = 32
WORRYING_DB = 12.0


def report(judge: Judge, converted: Converted, samples: Sequence[Sample], held_out: Sequence[Sample]) -> dict[str, Any]:
    """Totals, layers and notes. The SQNR is that of the held-out samples, or with none, of some of calibration's."""
    reference = judge.reference
    layers, notes = list(_layers(converted)), list(_refusals(converted))
    totals: dict[str, Any] = {"samples": len(samples)} | ({"held_out_samples": len(held_out)} if held_out else {})
    totals |= {"float_weights_bytes": flash_bytes(reference), "weights_bytes": converted.weights_bytes}
    totals |= {f"{name}_layers": count for name, count in Counter(layer["scheme"] for layer in layers).items()}
    if judged := held_out or some_of(reference, samples):
        worst = judge.worst(converted.graph, track(judged, "measuring", len(judged)))
        if math.isfinite(worst.sqnr_db):
            totals["sqnr_db"] = round(worst.sqnr_db, 1)
        if worst.sqnr_db < WORRYING_DB:
            notes.append(
                f"The SQNR of {worst.place} is only {worst.sqnr_db:.1f} dB. qerror shows which layers lose it, "
                "and --min-sqnr gives them more bits."
            )
    return totals | {"layers": layers, "notes": notes}


def some_of(graph: NNGraph, samples: Sequence[Sample]) -> Sequence[Sample]:
    """The samples that a graph is judged on if none are held out."""
    stride = 1 if graph.states else max(1, len(samples) // REPORTED_SAMPLES)
    return Subset(samples, range(0, len(samples), stride)[:REPORTED_SAMPLES])


def widening_note(graph: NNGraph, widened: Sequence[Parameters], cause: str) -> str:
    """Names the inputs and outputs among the nodes, since a caller must know. The table has the layers."""
    count = sum(map(is_layer, widened))
    ends = [f"{'output' if n in graph.output_nodes else 'input'} {n.name!r}" for n in widened if not is_layer(n)]
    listed = ", ".join([*ends, *[f"{count} layer{'s' * (count > 1)}"] * bool(count)])
    ways = [" --min-sqnr sets another goal."] * bool(count) + [" --io int8 keeps the interface at 8 bits."] * bool(ends)
    return f"16 bits were given to {listed}, since {cause}.{''.join(ways)}"


def narrowing_notes(converted: Converted, wanted: Plan, sqnr_db: float | None, for_files: bool) -> Iterator[str]:
    """What was done to fit the flash, for commands that show no table of layers. `for_files` is with no target."""
    schemes = (scheme for node, scheme in converted.schemes.items() if scheme.bits < wanted.get(node, scheme).bits)
    counts = Counter(scheme.name for scheme in sorted(schemes, key=lambda scheme: -scheme.bits))
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    if counts:
        left = "" if sqnr_db is None else f" The SQNR is {sqnr_db:.1f} dB."
        yield f"To fit the flash, layers got fewer bits: {listed}.{left}"
    if converted.graph.metadata[HAS_CODEBOOKS] and for_files:
        yield "Only generated C stores codebooks as indices. A model file has a byte for each of their weights."


def unused_notes(channels: Iterable[str]) -> Iterator[str]:
    if unused := ", ".join(map(repr, sorted(channels))):
        yield f"These channels hardly leave zero, so they count as unused and may round to it: {unused}."


def _layers(converted: Converted) -> Iterator[dict[str, str]]:
    results = {node.name: converted.graph.results(node)[0] for node in converted.graph.layers()}
    for node in converted.source.layers():
        result = results.get(node.name)
        if computes_reals(converted.source, node) and (result or isinstance(node, Recurrent)):
            output = str(result.qtype or result.dtype if result else INT16)
            yield {"name": node.name, "kind": node.kind, "scheme": converted.schemes[node].name, "output": output}


def _refusals(converted: Converted) -> Iterator[str]:
    by_reason = defaultdict(list)
    for node, reason in converted.refusals.items():
        by_reason[reason].append(repr(node.name))
    for reason, names in by_reason.items():
        yield f"{', '.join(names)} stay{'s' * (len(names) == 1)} float: {reason}."
