"""RAM on Cortex-M4 against TensorFlow Lite Micro, what a budget costs in instructions, and how long planning takes.

    python -m benchmarks.memory [MODEL...]

Every run is checked against the executor, bit for bit.
"""

import argparse
import statistics
import time

from rich import box
from rich.table import Table

import graphrewrite
from benchmarks.microcontrollers import BENCHMARK_MODELS, CONSOLE, PEER
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.plan import plan_cluster
from graphrewrite.generators.c.lowering import Selection, lower
from graphrewrite.generators.c.plan.planner import make_plan
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.models import MODELS
from tests.support.networks import Networks


def measure(graph, **options):
    compiled, samples = compile_c(graph, "cortex-m4", **options), random_samples(graph, 1)
    outcome = run_compiled(compiled, samples)
    assert_outputs_match(graph, samples, outcome.outputs)
    return compiled.report, compiled.report["arena_bytes"] + outcome.stack_bytes, outcome.time


def compare_ram(models):
    headings = ("peer", "default", "smaller", "over bound", "sliding", "min", "smaller", "its cost", "min + 25%: cost")
    table = Table("model", *headings, title="Arena plus stack, in bytes", box=box.MARKDOWN)
    ratios = []
    for model in models:
        graph = with_fixed_shapes(graphrewrite.load(MODELS / "tflite" / f"{model}.tflite"))
        peer = int(PEER[model]["arena_bytes"]) + int(PEER[model]["stack_bytes"] or 0)
        report, default, instructions = measure(graph)
        least_report, least, least_instructions = measure(graph, least_ram=True)
        roomy_instructions = measure(graph, ram=least_report["arena_bytes"] * 5 // 4)[2]
        unslid_instructions = measure(graph, ram=2**24)[2]
        if model in BENCHMARK_MODELS:
            ratios.append((peer / default, peer / least))
        table.add_row(
            model,
            f"{peer:,}",
            f"{default:,}",
            f"{peer / default:.2f}",
            f"{report['arena_bytes'] / report['live_bytes_bound'] - 1:.1%}",
            f"{instructions / unslid_instructions - 1:+.1%}",
            f"{least:,}",
            f"{peer / least:.2f}",
            f"{least_instructions / instructions - 1:+.1%}",
            f"{roomy_instructions / instructions - 1:+.1%}",
        )
    if ratios:
        default, least = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        table.add_row(f"mean of {len(ratios)}", "", "", default, "", "", "", least)
    CONSOLE.print(table)


def compare_row_input(models):
    table = Table("model", "RAM", "smaller", "cycles", title="--ram min with row input", box=box.MARKDOWN)
    ratios = []
    for model in models:
        graph = graphrewrite.load(MODELS / "tflite" / f"{model}.tflite")
        options = {"least_ram": True, "row_input": graph.input_names}
        ram, peer = measure(graph, **options)[1], int(PEER[model]["arena_bytes"]) + int(PEER[model]["stack_bytes"] or 0)
        default, least = (graphrewrite.profile(graph, "cortex-m4", **each)["modelled_cycles"] for each in ({}, options))
        ratios.append((peer / ram, least / default))
        table.add_row(model, f"{ram:,}", f"{peer / ram:.2f}", f"{least / default - 1:+.1%}")
    smaller, slower = map(statistics.geometric_mean, zip(*ratios, strict=True))
    table.add_row(f"mean of {len(ratios)}", "", f"{smaller:.2f}", f"{slower - 1:+.1%}")
    CONSOLE.print(table)


def cpu_seconds(plan, graph, target):
    program = Selection(graph, TARGETS[target].cpu, TARGETS[target].tiled).program()
    start = time.process_time()
    plan(program)
    return f"{time.process_time() - start:.2f}"


def time_planning():
    table = Table("layers", "default", "--ram min", "cluster, 16K", title="Planning, in CPU seconds", box=box.MARKDOWN)
    for blocks in (10, 40, 160):
        graph = lower(Networks().mobile_net(blocks), CompileOptions(skip=("fuse-residual",)), TARGETS["generic"].cpu)
        table.add_row(
            str(len(graph.layers())),
            cpu_seconds(lambda program: make_plan(program, None, False, 0.5), graph, "cortex-m4"),
            cpu_seconds(lambda program: make_plan(program, "min", False, 0.5), graph, "cortex-m4"),
            cpu_seconds(lambda program: plan_cluster(program, Chip(l1=16384), None, False), graph, "cluster"),
        )
    CONSOLE.print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL")
    models = parser.parse_args().models
    compare_ram(models or list(PEER))
    compare_row_input(models or BENCHMARK_MODELS)
    if not models:
        time_planning()


if __name__ == "__main__":
    main()
