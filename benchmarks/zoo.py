"""For every public model: the CPU time of `compile` and of the C build, the time of a run, and where that goes.

python -m benchmarks.zoo [--target generic] [--layers N] [PART-OF-A-NAME...]
"""

import argparse
import os
import time
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table

from graphrewrite.generators.c.running.harness import Settings, workshop
from tests.support import zoo
from tests.support.c import compile_c

CONSOLE = Console(width=170)


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure(name, target, worst):
    started = time.process_time()
    graph = zoo.load(name)
    compiled = compile_c(graph, target)
    compiling = time.process_time() - started
    samples = zoo.samples_for(graph, 1 if compiled.platform.board else 3)[:3]
    with workshop(compiled, Settings(per_layer=True)) as shop:
        started = children_seconds()
        shop.build(len(samples), stream=False)
        building = children_seconds() - started
        # The least of a few runs, since a host's other work disturbs single layers.
        runs = [shop.rerun(samples).layer_times for _ in range(1 if compiled.platform.board else 3)]
    times, layers = list(map(min, zip(*runs, strict=True))), compiled.report["layers"]
    by_kind = Counter()
    for layer, spent in zip(layers, times, strict=True):
        by_kind[layer["kind"]] += spent
    for spent, layer in sorted(zip(times, layers, strict=True), key=lambda pair: -pair[0])[:worst]:
        CONSOLE.print(f"{spent:>12,} {layer}", markup=False, soft_wrap=True)
    shares = ", ".join(f"{kind} {spent / sum(times):.0%}" for kind, spent in by_kind.most_common(4))
    per_mac = f"{sum(times) / compiled.report['macs']:.2f}"
    return name, len(layers), f"{compiling:.2f}", f"{building:.1f}", f"{sum(times):,}", per_mac, shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""])
    parser.add_argument("--target", default="generic")
    parser.add_argument("--layers", type=int, default=0, help="also list each model's N slowest layers")
    arguments = parser.parse_args()
    columns = "model", "layers", "compile s", "build s", "ns or instructions", "per MAC", "slowest kinds"
    table = Table(*columns, box=box.MARKDOWN)
    for name in zoo.ZOO:
        if any(part in name for part in arguments.models):
            table.add_row(*map(str, measure(name, arguments.target, arguments.layers)))
    CONSOLE.print(table)


if __name__ == "__main__":
    main()
