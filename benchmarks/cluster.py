"""Bytes that the PULP target moves, against the least, and its cycles on the RTL.

    python -m benchmarks.cluster [--check | --rtl | --others] [MODEL...]

The least is to read each layer's input and weights, and write its output, once. With --check, every combination of L1
and cores also runs on the strict port under ASan, UBSan and TSan, and is compared with the executor, bit for bit.
With --rtl, every run is compared with tflite-micro. --others runs recurrent, attention and other models on the RTL,
and compares them with the executor.
"""

import argparse
import math
import statistics

import numpy as np
from rich import box
from rich.table import Table

import graphrewrite
from benchmarks.microcontrollers import BENCHMARK_MODELS, CONSOLE, PEER, load
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import TARGETS
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.layers import Layers
from tests.support.models import MODELS
from tests.support.tflite import run_micro

L1_SIZES = (8, 16, 64)
CORES = (1, 3, 8)
OTHERS = (
    *("cnn_gru", "trained_lstm_int8", "keyword_scrambled", "rnnoise_INT8", "transformer", "decoder"),
    *("causal_tcn", "mel_cnn", "unet", "mww_v2_okay_nabu"),
)
SCALAR_CYCLES = {
    "kws_ref_model": 1_864_130,
    "vww_96_int8": 3_201_168,
    "pretrainedResnet_quant": 5_204_847,
    "ad01_int8": 247_964,
    "str_ww_ref_model": 573_422,
    "person_detect": 4_639_765,
    "micro_speech_quantized": 320_736,
}
"""The baseline: the `cluster` target's code as of commit 750903b, on the same simulated chip with 64 KB of L1."""


def traffic(graph, l1, cores, check):
    compiled = compile_c(graph, "pulp", l1=l1 * 1024, cores=cores)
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


def on_rtl(graph, **options):
    compiled, samples = compile_c(graph, "pulp", **options), random_samples(graph, 1)
    simulation = TARGETS.find("pulp").execute(compiled, samples)
    return simulation, compiled.report, samples


def compare_cycles(models):
    headings = ("64K", "times as fast", "modelled", "8K", "over 64K", "modelled")
    table = Table("model", "scalar", *headings, title="Cycles of 8 cores on the RTL, by L1", box=box.MARKDOWN)
    gains = []
    for model in models:
        path = MODELS / "tflite" / f"{model}.tflite"
        graph, cycles, errors = with_fixed_shapes(graphrewrite.load(path)), [], []
        for l1 in (64, 8):
            simulation, report, samples = on_rtl(graph, l1=l1 * 1024)
            np.testing.assert_equal(simulation.outputs, run_micro(path, samples))
            cycles.append(simulation.total.cycles)
            errors.append(f"{report['modelled_cycles'] / cycles[-1] - 1:+.0%}")
        (large, small), scalar = cycles, SCALAR_CYCLES[model]
        gains.append(scalar / large)
        row = (
            f"{scalar:,}",
            f"{large:,}",
            f"{gains[-1]:.2f}",
            errors[0],
            f"{small:,}",
            f"{small / large:.2f}",
            errors[1],
        )
        table.add_row(model, *row)
    table.add_row("mean", "", "", f"{statistics.geometric_mean(gains):.2f}")
    CONSOLE.print(table)


def time_others(models):
    table = Table("model", "cycles", "computing", "modelled", title="Cycles of 8 cores on the RTL", box=box.MARKDOWN)
    for model in models:
        simulation, report, samples = on_rtl(graph := load(model))
        assert_outputs_match(graph, samples, simulation.outputs)
        cycles, computing, *_ = simulation.total
        table.add_row(
            model, f"{cycles:,}", f"{computing / cycles:.0%}", f"{report['modelled_cycles'] / cycles - 1:+.0%}"
        )
    CONSOLE.print(table)


def time_a_convolution():
    layers = Layers()
    graph = layers.build.graph(layers.conv(layers.input(1, 16, 16, 64), 64, (3, 3), bounds=(0, math.inf)))
    cycles = {}
    for cores in (1, 8):
        simulation, report, samples = on_rtl(graph, cores=cores)
        np.testing.assert_equal(simulation.outputs, run_micro(graph, samples))
        cycles[cores] = simulation.total.cycles
        rate = report["macs"] / cycles[cores] / cores
        CONSOLE.print(f"A 3x3 convolution on 16x16x64, {cores} cores: {cycles[cores]:,} cycles, {rate:.2f} MACs each.")
    CONSOLE.print(f"Eight cores are {cycles[1] / cycles[8]:.2f} times as fast as one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--check", action="store_true", help="run every combination too, which takes minutes")
    parser.add_argument("--rtl", action="store_true", help="count cycles on the RTL instead")
    parser.add_argument("--others", action="store_true", help="count the cycles of other kinds of model")
    arguments = parser.parse_args()
    if arguments.others:
        time_others(arguments.models or OTHERS)
    elif arguments.rtl:
        compare_cycles(arguments.models or BENCHMARK_MODELS)
        time_a_convolution()
    else:
        compare_traffic(arguments.models or list(PEER), arguments.check)


if __name__ == "__main__":
    main()
