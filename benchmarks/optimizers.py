"""graphrewrite beside the other ONNX optimizers: what is left of each model, in how much time and memory.

    python -m benchmarks.optimizers [models] [chain] [memory]

Each tool loads a file with fixed shapes, optimizes it and saves it, in this process. Times are CPU seconds, the best
of three runs, with imports left out. Constant nodes are not counted.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from rich import box
from rich.console import Console
from rich.table import Table

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.formats import WRITERS, WriteOptions
from tests.support.models import MODELS
from tests.support.onnx import FIXED_SHAPES, assert_close, run_onnx
from tests.support.residual_chain import residual_chain

CONSOLE = Console(width=150)


def ours(source, target, opset=20):
    graph = graphrewrite.load(source)
    needs = WRITERS[".onnx"].needs(graph, WriteOptions(opset=opset))
    graphrewrite.save(graphrewrite.optimize(graph, needs=needs), target, opset=opset)


def with_onnxslim(source, target):
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), target)


def with_onnxscript(source, target):
    import onnxscript.optimizer

    onnx.save(onnxscript.optimizer.optimize(onnx.load(source)), target)


def with_onnxsim(source, target):
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def with_onnxruntime(source, target):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.intra_op_num_threads, options.log_severity_level = str(target), 1, 4
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])


PEERS = {"onnxslim": with_onnxslim, "onnxscript": with_onnxscript, "onnxsim": with_onnxsim, "ORT": with_onnxruntime}


def timed(tool, source, target, runs=3):
    times = []
    for _ in range(runs):
        start = time.process_time()
        tool(source, target)
        times.append(time.process_time() - start)
    return min(times)


def census(path):
    """Nodes and transposes, those in subgraphs too."""
    kinds, graphs = Counter(), [onnx.load(path).graph]
    while graphs:
        for node in graphs.pop().node:
            kinds[node.op_type] += 1
            graphs += [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]
    return kinds.total() - kinds["Constant"], kinds["Transpose"]


def fix_shapes(path, target):
    """Saves the model with its inputs' shapes fixed, and returns inputs for it."""
    graph = with_fixed_shapes(graphrewrite.load(path, input_shapes=FIXED_SHAPES.get(path.name)))
    model, shapes = onnx.load(path), {value.node.name: value.shape for value in graph.inputs}
    for entry in model.graph.input:
        for dimension, length in zip(entry.type.tensor_type.shape.dim, shapes.get(entry.name, ()), strict=False):
            dimension.dim_value = length
    onnx.save(model, target)
    return [np.array(16000) if name == "sr" else x for name, x in zip(shapes, random_inputs(graph), strict=True)]


def with_precise_sigmoids(path):
    """ONNX Runtime's own are off by up to 1e-7, which is all of a detector's score for an image with nothing in it."""
    model = onnx.load(path)
    nodes = model.graph.node
    for place in reversed([place for place, node in enumerate(nodes) if node.op_type == "Sigmoid"]):
        (x,), (y,) = nodes[place].input, nodes.pop(place).output
        names = [x, *(f"{y}_{step}" for step in range(3)), y]
        for step, kind in enumerate(["Neg", "Softplus", "Neg", "Exp"]):
            nodes.insert(place + step, onnx.helper.make_node(kind, [names[step]], [names[step + 1]]))
    return model


def models(folder):
    source, target = folder / "source.onnx", folder / "target.onnx"
    columns = ["source", *PEERS, "best peer", "ours", "ours, opset 20"]
    table = Table("model", *columns, title="Nodes (transposes) left", box=box.SIMPLE)
    totals, seconds = np.zeros((len(columns), 2), int), Counter()
    for path in sorted((MODELS / "onnx").glob("*.onnx")):
        inputs, counts = fix_shapes(path, source), []
        for name, tool in PEERS.items():
            try:
                seconds[name] += timed(tool, source, target)
                counts.append(census(target))
            except RuntimeError:
                CONSOLE.print(f"{name} fails on {path.name}, which it is taken to leave as it is")
                counts.append(census(source))
        counts = [census(source), *counts, tuple(np.min(counts, 0))]
        for opset in (None, 20):
            ours(source, target, opset)
            assert_close(*(run_onnx(with_precise_sigmoids(each), inputs) for each in (target, source)))
            counts.append(census(target))
        seconds["ours"] += timed(ours, source, target)
        table.add_row(path.stem, *(f"{nodes} ({transposes})" for nodes, transposes in counts))
        totals += counts
    table.add_row("all", *(f"{nodes} ({transposes})" for nodes, transposes in totals), style="bold")
    CONSOLE.print(table)
    CONSOLE.print("CPU seconds for all: " + ", ".join(f"{name} {total:.2f}" for name, total in seconds.items()))


def chain(folder):
    source, target = folder / "source.onnx", folder / "target.onnx"
    table = Table("nodes", "tool", "CPU seconds", "nodes left", "transposes", title="Residual chain", box=box.SIMPLE)
    tools = {"ours": ours, **PEERS}
    for nodes, names in ((1_000, tools), (10_000, ["ours", "onnxsim", "ORT"]), (100_000, ["ours"])):
        onnx.save(residual_chain(nodes // 10), source)
        for name in names:
            seconds = timed(tools[name], source, target, runs=3 if nodes < 100_000 else 1)
            table.add_row(f"{nodes:,}", name, f"{seconds:.2f}", *map(str, census(target)))
    CONSOLE.print(table)


def memory(folder):
    """The command's peak, in a process of its own, for many layers and for one large one."""
    source, target = folder / "source.onnx", folder / "target.onnx"
    # A child starts with its parent's peak, so a small parent stands in between.
    report = "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    parent = (
        f"import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); {report}"
    )
    for blocks, channels in ((42, 257), (1, 1668)):
        onnx.save(residual_chain(blocks, channels), source)
        command = [sys.executable, "-c", parent, sys.executable, "-m", "graphrewrite", "optimize", source, "-o", target]
        size, peak = source.stat().st_size / 1e6, int(subprocess.check_output(command)) * 1024 / 1e6
        CONSOLE.print(f"{size:.0f} MB in {blocks} convolutions: a peak of {peak:.0f} MB, {peak / size:.1f} times that")


def main():
    parts = {part.__name__: part for part in (memory, models, chain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().parts or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
