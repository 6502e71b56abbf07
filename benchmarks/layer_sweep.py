"""Instructions or modelled cycles per MAC over random layer shapes, to show cliffs that the benchmark models would not.

    python -m benchmarks.layer_sweep [--targets cortex-m4] [--formats int8,float32] [--count 12] [--seed 0] [KIND...]
    python -m benchmarks.layer_sweep --targets cortex-m4 --cycles [--roomy]

Channel counts are drawn from ranges, so most are no multiple of anything. Every run is checked against the executor.
"""

import argparse
import functools
import math
import statistics

from rich import box
from rich.table import Table

from benchmarks.microcontrollers import CONSOLE, ROOMY, modelled, resolve
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import Layout
from graphrewrite.ops.binary import AddParameters, MulParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.layers import Layers


def image(layers, least_channels, most_channels, side=20):
    rows, columns = layers.between(5, side), layers.between(5, side)
    return layers.input(1, rows, columns, layers.between(least_channels, most_channels))


def stage(layers):
    return {"bounds": layers.pick(None, (0, math.inf), (0, math.inf))}


def strided(layers):
    return {"strides": layers.pick((1, 1), (1, 1), (2, 2)), **stage(layers)}


def depthwise(layers, x, kernel):
    return layers.conv(x, x.shape[-1], kernel, groups=x.shape[-1], **strided(layers))


def grouped(layers):
    groups = layers.between(2, 4)
    x = layers.input(1, 9, 9, groups * layers.between(4, 16))
    return layers.conv(x, groups * layers.between(4, 16), (3, 3), groups=groups, **stage(layers))


def sequence(layers):
    return layers.input(1, layers.between(20, 60), 1, layers.between(16, 96))


def binary(layers, kind):
    x = image(layers, 8, 64)
    return kind(qtype=layers.qtype())(x, layers.input(*x.shape))


def pooled(layers, kind):
    return pool(kind, image(layers, 8, 64), layers.pick(2, 3), strides=2, layout=Layout.NHWC)


KINDS = {
    "1x1": lambda s: s.conv(image(s, 12, 160), s.between(12, 96), **stage(s)),
    "3x3": lambda s: s.conv(image(s, 8, 48, 14), s.between(8, 48), (3, 3), **strided(s)),
    "dilated": lambda s: s.conv(image(s, 8, 48, 14), s.between(8, 48), (3, 3), dilations=(2, 2), **stage(s)),
    "grouped": grouped,
    "1-D": lambda s: s.conv(sequence(s), s.between(16, 64), (s.between(3, 9), 1), **stage(s)),
    "first-1-D": lambda s: s.conv(s.input(1, 400, 1, 1), s.between(8, 32), (s.between(9, 80), 1), **strided(s)),
    "first-1": lambda s: s.conv(image(s, 1, 1, 48), s.between(8, 32), s.pick((3, 3), (5, 5), (10, 4)), **strided(s)),
    "first-3": lambda s: s.conv(image(s, 3, 3, 48), s.between(8, 32), s.pick((3, 3), (5, 5)), **strided(s)),
    "depthwise-3x3": lambda s: depthwise(s, image(s, 8, 128), (3, 3)),
    "depthwise-5x5": lambda s: depthwise(s, image(s, 8, 128), (5, 5)),
    "depthwise-7x7": lambda s: depthwise(s, image(s, 8, 128), (7, 7)),
    "depthwise-1-D": lambda s: depthwise(s, sequence(s), (s.between(3, 15), 1)),
    "fully-connected": lambda s: s.fully_connected(s.input(1, s.between(32, 700)), s.between(8, 130), **stage(s)),
    "add": lambda s: binary(s, AddParameters),
    "mul": lambda s: binary(s, MulParameters),
    "max-pool": lambda s: pooled(s, MaxPoolParameters),
    "average-pool": lambda s: pooled(s, AveragePoolParameters),
    "mean": lambda s: ReduceMeanParameters((1, 2), qtype=s.qtype())(image(s, 8, 128)),
    "softmax": lambda s: SoftmaxParameters(1, qtype=s.qtype(1 / 256, -128))(s.input(4, s.between(10, 200))),
}
"""The kinds without MACs are counted per element of their input."""


def sweep(kind, target, number_format, count, seed):
    """The instructions per MAC of each layer, with its operands' shapes."""
    layers = Layers(seed, number_format)
    graph = layers.build.graph(*(KINDS[kind](layers) for _ in range(count)))
    compiled, samples = compile_c(graph, target), random_samples(graph, 1)
    outcome = run_compiled(compiled, samples, per_layer=True)
    assert_outputs_match(graph, samples, outcome.outputs)
    for row, time in zip(compiled.report["layers"], outcome.layer_times, strict=True):
        operands = graph.operands(graph.node(row["name"]))
        shapes = " ".join("x".join(map(str, operand.shape)) for operand in operands[:2])
        yield time / (row["macs"] or operands[0].size), shapes


def sweep_cycles(kind, target, number_format, count, seed, **budgets):
    """The same in cycles. Each layer is built alone, so that no other leaves it RAM to spend."""
    for number in range(count):
        layers = Layers(seed * count + number, number_format)
        graph = layers.build.graph(KINDS[kind](layers))
        compiled, _, cycles = modelled(graph, TARGETS.find(target).cpu, **budgets)
        operands = graph.operands(next(iter(graph.layers())))
        shapes = " ".join("x".join(map(str, operand.shape)) for operand in operands[:2])
        yield sum(cycles) / (compiled.report["macs"] or operands[0].size), shapes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--targets", default="cortex-m4,cortex-m55,rv32imc")
    parser.add_argument("--formats", default="int8")
    parser.add_argument("--count", type=int, default=12, help="layers of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cycles", action="store_true", help="modelled cycles, for targets that have a model")
    parser.add_argument("--roomy", action="store_true", help="with --cycles, 1 MB of flash and 256 KB of RAM to spend")
    arguments = parser.parse_args()
    measure = functools.partial(sweep_cycles, **(ROOMY if arguments.roomy else {})) if arguments.cycles else sweep
    for name in arguments.targets.split(","):
        for number_format in arguments.formats.split(","):
            title = f"{name}, {number_format}"
            table = Table("kind", "best", "median", "worst", "worst shapes", title=title, box=box.MARKDOWN)
            for kind in arguments.kinds:
                results = sorted(measure(kind, resolve(name)[0], number_format, arguments.count, arguments.seed))
                costs = [cost for cost, _ in results]
                figures = (f"{figure:.2f}" for figure in (costs[0], statistics.median(costs), costs[-1]))
                table.add_row(kind, *figures, results[-1][1])
            CONSOLE.print(table)


if __name__ == "__main__":
    main()
