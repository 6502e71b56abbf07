"""Bytes that the cluster target moves, against the least, and its speed on two real cores.

    python -m benchmarks.cluster [--check] [MODEL...]

The least is to read each layer's input and weights, and write its output, once. With --check, every combination of L1
and cores also runs on the strict port under ASan, UBSan and TSan, and is compared with the executor, bit for bit.
"""

import argparse
import statistics

from rich import box
from rich.table import Table

import graphrewrite
from benchmarks.microcontrollers import BENCHMARK_MODELS, CONSOLE, PEER
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph
from graphrewrite.generators.c.running.harness import workshop
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.models import MODELS
from tests.support.networks import Networks

L1_SIZES = (8, 16, 64)
CORES = (1, 3, 8)
TIMED_RUNS = 15


def traffic(graph, l1, cores, check):
    compiled = compile_c(graph, "cluster", l1=l1 * 1024, cores=cores)
    moved, samples = compiled.report["bytes_moved"], random_samples(graph, 1)
    for sanitizers in ("address,undefined", "thread") * check:
        outcome = run_compiled(compiled, samples, sanitizers=sanitizers, flags=("-O0",))
        assert_outputs_match(graph, samples, outcome.outputs)
        assert outcome.dma_bytes <= moved
    return moved / compiled.report["least_bytes_moved"]


def compare_traffic(models, check):
    settings = [(l1, cores) for l1 in L1_SIZES for cores in CORES]
    headings = (f"{l1}K, {cores}" for l1, cores in settings)
    table = Table("model", *headings, title="Bytes moved over the least, by L1 and cores", box=box.MARKDOWN)
    counted = []
    for model in models:
        graph = with_fixed_shapes(graphrewrite.load(MODELS / "tflite" / f"{model}.tflite"))
        ratios = [traffic(graph, l1, cores, check) for l1, cores in settings]
        table.add_row(model, *(f"{ratio:.2f}" for ratio in ratios))
        counted += [ratios] * (model in BENCHMARK_MODELS)
    means = (statistics.geometric_mean(column) for column in zip(*counted, strict=True))
    table.add_row(f"mean of {len(counted)}", *(f"{mean:.2f}" for mean in means))
    CONSOLE.print(table)


def time_two_cores():
    """Wall time, so the best of several runs: other programs may hold a core."""
    build = Networks()
    image = build.image(56, 56, 64)
    graph = NNGraph([image], [build.conv(image, 64, (3, 3))])
    times = []
    for cores in (1, 2):
        with workshop(compile_c(graph, "cluster", cores=cores)) as shop:
            shop.build(samples=2, stream=False)
            times.append(min(shop.rerun(random_samples(graph, 2)).time for _ in range(TIMED_RUNS)) / 1e6)
    one, two = times
    CONSOLE.print(f"A 3x3 convolution on 56x56x64: {one:.1f} ms on one core, {two:.1f} on two, {one / two:.2f} times.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(PEER), metavar="MODEL")
    parser.add_argument("--check", action="store_true", help="run every combination too, which takes minutes")
    arguments = parser.parse_args()
    compare_traffic(arguments.models, arguments.check)
    time_two_cores()


if __name__ == "__main__":
    main()
