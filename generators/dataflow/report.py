"""What report.json says about a design."""

from collections.abc import Mapping
from typing import Any

from graphrewrite.generators.dataflow.design import Design, fits, usable
from graphrewrite.generators.dataflow.folding import Option
from graphrewrite.generators.dataflow.layers.base import Stream
from graphrewrite.generators.dataflow.partition import Partition
from graphrewrite.generators.dataflow.resources import Resources


def report(design: Design, target: str, fifo_names: Mapping[Stream, str]) -> dict[str, Any]:
    hardware, parts, clock = design.hardware, design.partition, design.options.clock_mhz
    host = [
        {"name": node.name, "kind": node.kind, "side": side, "reason": parts.reasons[node]}
        for side, nodes in (("before", parts.before), ("after", parts.after))
        for node in nodes
    ]
    notes = [
        f"{layer['kind']} {layer['name']!r} runs on the host, {layer['side']} the accelerator: {layer['reason']}."
        for layer in host
    ]
    if host:
        notes.append("Cycles and frames a second are the accelerator's alone. The host's time comes on top.")
    if not fits(hardware, design.part):
        notes.append(f"The design won't fit {design.part.name}, which has room for {usable(design.part)}: give --part.")
    readers = {stream: option.layer.name for option in hardware.layers for stream in option.layer.inputs}
    return {
        "target": target,
        "runs_on": _division(parts),
        "part": design.part.name,
        "clock_mhz": clock,
        "interval_cycles": hardware.timing.interval,
        "latency_cycles": hardware.timing.latency,
        "accelerator_" * bool(host) + "frames_per_second": round(clock * 1e6 / hardware.timing.interval, 1),
        "mac_lanes": sum(option.mac_lanes for option in hardware.layers),
        **{f"estimated_{name}": count for name, count in _columns(hardware.cost).items()},
        "arena_bytes": 0,
        "layers": list(map(_layer_row, hardware.layers)),
        "fifos": [
            {
                "name": fifo_names[stream],
                "from": option.layer.name,
                "to": readers[stream],
                "depth": hardware.timing.depths[stream],
                "bits": hardware.lanes[stream] * stream.wire.bits,
                **_columns(hardware.fifo_cost(stream)),
            }
            for option in hardware.layers
            for stream in option.layer.outputs
            if stream in readers
        ],
        "host": host,
        "notes": notes,
    }


def _division(parts: Partition) -> str:
    if not parts.reasons:
        return "the FPGA alone"
    graph, count = parts.graph, len(parts.reasons)
    host, fpga = (sum(node.macs(graph.qrec(node)) for node in nodes) for nodes in (parts.reasons, parts.accelerator))
    share = f"{100 * host / (host + fpga):.3g}% of the MACs" if host else "no MACs"
    return f"the FPGA and the host, which keeps {count} layer{'s' * (count > 1)} with {share}"


def _columns(cost: Resources) -> dict[str, int]:
    return {"luts": cost.luts, "bram18": cost.brams, "dsps": cost.dsps}


def _layer_row(option: Option) -> dict[str, Any]:
    layer = option.layer
    shape = {"pe": option.folding.pe, "simd": option.folding.simd, "output_bits": layer.outputs[0].element.bits}
    times = {"cycles": option.cycles, "latency": option.latency}
    return {"name": layer.name, "kind": layer.kind, **shape, **times, **_columns(option.cost)}
