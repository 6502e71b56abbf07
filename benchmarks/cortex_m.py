"""Modelled cycles per MAC on the Cortex-M7, M55 and M0+, beside llvm-mca's and those of unscheduled assembly.

    python -m benchmarks.cortex_m [--targets cortex-m7] [--count 6] [--seed 7] [NAME...]

A name is a TFLite model, a PyTorch one, which is quantized first, or a kind of random layer from `layer_sweep`. Every
run is checked against the executor.
"""

import argparse

from attrs import evolve
from rich import box
from rich.table import Table

from benchmarks.layer_sweep import KINDS
from benchmarks.microcontrollers import CONSOLE, PEER, load
from graphrewrite.core.target import TARGETS
from graphrewrite.generators.c.running.harness import Settings, workshop
from tests.support.c import assert_outputs_match, compile_c, random_samples
from tests.support.layers import Layers
from tests.support.llvm_mca import llvm_mca_cycles

PYTORCH = ["causal_tcn", "unet", "yolo_nano"]
RANDOM = ["1x1", "3x3", "1-D", "first-3", "depthwise-3x3", "depthwise-5x5", "fully-connected"]


def graph_of(name, count, seed):
    if name in KINDS:
        layers = Layers(seed)
        return layers.build.graph(*(KINDS[name](layers) for _ in range(count)))
    return load(name)


def measure(graph, cpu, oracle=False):
    """The MACs, the instructions, the modelled cycles, and llvm-mca's if `oracle`."""
    compiled, samples = compile_c(graph, cpu), random_samples(graph, 1)
    with workshop(compiled, Settings(per_layer=True)) as shop:
        outcome = shop.run(samples)
        assert_outputs_match(graph, samples, outcome.outputs)
        cycles = sum(layer.core for layer in shop.layer_cycles(cpu.flash).values())
        checked = sum(llvm_mca_cycles(shop, cpu.name).values()) if oracle else 0
    return compiled.report["macs"], sum(outcome.layer_times), cycles, checked


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*list(PEER)[:4], *PYTORCH, *RANDOM], metavar="NAME")
    parser.add_argument("--targets", default="cortex-m7,cortex-m55,cortex-m0plus")
    parser.add_argument("--count", type=int, default=6, help="random layers of each kind")
    parser.add_argument("--seed", type=int, default=7)
    arguments = parser.parse_args()
    graphs = {name: graph_of(name, arguments.count, arguments.seed) for name in arguments.names}
    for target in arguments.targets.split(","):
        cpu = TARGETS.find(target).cpu
        oracle = target in ("cortex-m7", "cortex-m55")
        table = Table(
            "", "instructions", "cycles", *["llvm-mca", "unscheduled"] * oracle, title=target, box=box.MARKDOWN
        )
        for name, graph in graphs.items():
            macs, *counts, checked = measure(graph, cpu, oracle)
            counts += [checked, measure(graph, evolve(cpu, scheduler=None))[2]] if oracle else []
            published = int(PEER[name]["macs"]) if name in PEER else macs
            table.add_row(name, *(f"{count / published:.3f}" for count in counts))
        CONSOLE.print(table)


if __name__ == "__main__":
    main()
