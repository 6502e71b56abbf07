"""Modelled cycles, instructions, RAM and flash on microcontrollers, against TensorFlow Lite Micro with CMSIS-NN.

    python -m benchmarks.microcontrollers [--targets cortex-m4,rv32imc] [--layers] [MODEL...]

The peer's counts are stated, not measured here: docs/performance.md has their method. Every run is checked against
the executor, bit for bit.
"""

import argparse
import csv
import statistics
from pathlib import Path

from attrs import evolve
from rich import box
from rich.console import Console
from rich.table import Table

import graphrewrite
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import TARGETS
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.harness import Settings, workshop
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.models import MODELS

PEER = {row["model"]: row for row in csv.DictReader(Path(__file__).with_name("cmsis_nn.tsv").open(), delimiter="\t")}
BENCHMARK_MODELS = list(PEER)[:7]
PYTORCH = ["causal_tcn", "cnn_gru", "decoder", "mel_cnn", "transformer", "uint8_camera", "unet", "yolo_nano"]
"""Float models that no kernel was tuned to. They are quantized on random samples, and the peer has no figures."""
ONE_TOKEN = {"input_ids": (1, 1), "position_ids": (1, 1), "attention_mask": (1, 32)} | {
    f"past.{layer}.{part}": (1, 2, 31, 8) for layer in range(2) for part in ("key", "value")
}
"""The decoder's shapes for a token that follows 31 others."""
ROOMY = {"max_flash": 1 << 20, "ram": 256 << 10}
CONSOLE = Console(width=180)


def resolve(name):
    """The target and the peer's column. "generic" is built for RV32, to meet CMSIS-NN's plain C."""
    if name != "generic":
        return name, name
    return evolve(TARGETS.find("rv32imc").cpu, name="generic", microkernels=Microkernels()), "rv32imc"


def load(model):
    if model in PYTORCH:
        shapes = ONE_TOKEN if model == "decoder" else None
        graph = with_fixed_shapes(graphrewrite.load(MODELS / "pytorch" / f"{model}.onnx", input_shapes=shapes))
        return graphrewrite.quantize(graph, random_samples(graph, 4), io="float")
    return with_fixed_shapes(graphrewrite.load(MODELS / "tflite" / f"{model}.tflite"))


def measure(model, target, layers, **options):
    graph = load(model)
    compiled, samples = compile_c(graph, target, **options), random_samples(graph, 1)
    outcome = run_compiled(compiled, samples, per_layer=layers)
    assert_outputs_match(graph, samples, outcome.outputs)
    if layers:
        table = Table("layer", "kind", "MACs", "instructions", "per MAC", title=model, box=box.SIMPLE)
        for number, (layer, time) in enumerate(zip(compiled.report["layers"], outcome.layer_times, strict=True)):
            per_mac = f"{time / layer['macs']:.2f}" if layer["macs"] else ""
            table.add_row(str(number), layer["kind"], f"{layer['macs']:,}", f"{time:,}", per_mac)
        CONSOLE.print(table)
    return outcome.time, compiled.report["arena_bytes"] + outcome.stack_bytes, outcome.flash_bytes


def compare(name, models, layers, skip):
    target, column = resolve(name)
    sized = name == "cortex-m4"
    headings = ["model", "instructions", "per MAC", "peer's", "times fewer", "RAM", "flash"]
    table = Table(*headings, *["RAM, times smaller", "flash, share"] * sized, title=name, box=box.MARKDOWN)
    ratios = []
    for model in models:
        peer, (time, ram, flash) = PEER[model], measure(model, target, layers, skip=skip)
        gains = [int(peer[column]) / time]
        if sized and peer["flash_bytes"]:
            gains += [(int(peer["arena_bytes"]) + int(peer["stack_bytes"])) / ram, flash / int(peer["flash_bytes"])]
        if model in BENCHMARK_MODELS:
            ratios.append(gains)
        speed, *sizes = (f"{gain:.2f}" for gain in gains)
        counts = [f"{time:,}", f"{time / int(peer['macs']):.2f}", f"{int(peer[column]):,}"]
        table.add_row(model, *counts, speed, f"{ram:,}", f"{flash:,}", *sizes)
    if ratios:
        speed, *sizes = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        table.add_row(f"mean of {len(ratios)}", "", "", "", speed, "", "", *sizes)
    CONSOLE.print(table)


def modelled(graph, cpu, **options):
    """What was compiled, how it ran, and each layer's cycles."""
    compiled, samples = compile_c(graph, cpu, **options), random_samples(graph, 1)
    with workshop(compiled, Settings(per_layer=True)) as shop:
        outcome = shop.run(samples)
        cycles = shop.layer_cycles(cpu.flash)
    assert_outputs_match(graph, samples, outcome.outputs)
    return compiled, outcome, [sum(cycles.get(number, ())) for number in range(len(outcome.layer_times))]


def compare_cycles(models, skip):
    """On the Cortex-M4: by default, with flash and RAM to spare, and then with no wait states too."""
    m4 = TARGETS.find("cortex-m4").cpu
    builds = [(m4, {}, "m4_cycles"), (m4, ROOMY, "m4_cycles"), (m4.with_flash(Flash()), ROOMY, "m4_cycles_zero_wait")]
    headings = ["model", "cycles", "per MAC", "times faster", "RAM", "flash", "roomy: per MAC", "times faster", "RAM"]
    table = Table(*headings, "flash", "no stalls: per MAC", "times faster", title="modelled cycles", box=box.MARKDOWN)
    ratios = []
    for model in models:
        graph, peer, cells, gains = load(model), PEER.get(model, {}), [], []
        for cpu, budgets, column in builds:
            compiled, outcome, cycles = modelled(graph, cpu, skip=skip, **budgets)
            gains.append(int(peer[column]) / sum(cycles) if peer.get(column) else None)
            per_mac = sum(cycles) / int(peer.get("macs") or compiled.report["macs"])
            ram = compiled.report["arena_bytes"] + outcome.stack_bytes
            cells += [f"{sum(cycles):,}"] * (not budgets) + [f"{per_mac:.2f}", f"{gains[-1]:.2f}" if gains[-1] else ""]
            cells += [f"{ram:,}", f"{outcome.flash_bytes:,}"] * (cpu is m4)
        table.add_row(model, *cells)
        ratios += [gains] * (model in BENCHMARK_MODELS)
    if ratios:
        default, roomy, unstalled = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        table.add_row(f"mean of {len(ratios)}", "", "", default, "", "", "", roomy, "", "", "", unstalled)
    CONSOLE.print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=[*PEER, *PYTORCH], metavar="MODEL")
    parser.add_argument("--targets", default="cortex-m4,cortex-m55,rv32imc,generic")
    parser.add_argument("--skip", default="", help="matchers to leave out")
    parser.add_argument("--layers", action="store_true", help="time each layer too, which adds to the totals")
    arguments = parser.parse_args()
    targets, skip = arguments.targets.split(","), tuple(filter(None, arguments.skip.split(",")))
    if "cortex-m4" in targets:
        compare_cycles(arguments.models, skip)
    for name in targets:
        compare(name, [model for model in arguments.models if model in PEER], arguments.layers, skip)


if __name__ == "__main__":
    main()
