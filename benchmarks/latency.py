"""How fast ONNX Runtime runs what we write, beside the source and onnxslim's result.

    python -m benchmarks.latency [FOLDER] [--opset N] [--only NAME] [--profile]

FOLDER holds the larger public models, as for benchmarks.symbolic. Symbols are kept. The three files take turns on one
thread, with all of ONNX Runtime's own optimizations, and each counts the thread CPU time that its best tenth of turns
reach.
"""

import argparse
import json
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
from rich import box
from rich.table import Table

import graphrewrite
from benchmarks.optimizers import CONSOLE, fix_shapes, ours, with_onnxslim
from benchmarks.symbolic import LARGE, SMALL, feeds
from tests.support.models import MODELS

SECONDS = 0.3
"""How long each file runs in all, unless that gives it too few turns."""
LEAST_TURNS = 7
TURN_SECONDS = 0.003


def session(path, profile=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def turn(loaded, inputs):
    """Seconds for one run. Short runs are repeated, since the thread's clock is coarse."""
    start, runs, seconds = time.thread_time(), 0, 0
    while seconds < TURN_SECONDS:
        loaded.run(None, inputs)
        runs, seconds = runs + 1, time.thread_time() - start
    return seconds / runs


def latencies(paths, inputs):
    sessions, turns = list(map(session, paths)), []
    end = time.thread_time() + SECONDS * len(paths)
    while len(turns) < LEAST_TURNS or time.thread_time() < end:
        turns.append([turn(loaded, inputs) for loaded in sessions])
    return np.quantile(turns, 0.1, axis=0, method="lower")


def kernels(path, inputs, folder, runs=9):
    """The kinds of kernel that ONNX Runtime runs, each with its count and microseconds."""
    profiled, least = session(path, folder / "profile"), {}
    for _ in range(runs):
        profiled.run(None, inputs)
    for event in json.loads(Path(profiled.end_profiling()).read_text()):
        if event["name"].endswith("_kernel_time"):
            key = event["args"]["op_name"], event["name"]
            least[key] = min(least.get(key, np.inf), event["dur"])
    counts, times = Counter(kind for kind, _ in least), Counter()
    for (kind, _), microseconds in least.items():
        times[kind] += microseconds
    return ", ".join(f"{counts[kind]} {kind} {microseconds}" for kind, microseconds in times.most_common())


def case(path, sizes, folder):
    """A source and its inputs: at the middle one of its sizes, or with its shapes fixed if it has none."""
    if sizes:
        return path, feeds(graphrewrite.load(path), sizes[1])
    inputs = fix_shapes(path, source := folder / "source.onnx")
    return source, dict(zip((entry.name for entry in session(source).get_inputs()), inputs, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--opset", type=int, help="by default, the source's")
    parser.add_argument("--only", nargs="*", default=[""], help="parts of models' names")
    parser.add_argument("--profile", action="store_true", help="also list the time in each kind of kernel")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    models = {path: None for name in ("onnx", "pytorch") for path in sorted((MODELS / name).glob("*.onnx"))}
    models |= {path: sizes for name, sizes in SMALL.items() if (path := MODELS / f"{name}.onnx") in models}
    models |= {args.folder / f"{name}.onnx": sizes for name, sizes in LARGE.items() if args.folder}
    table, gains = Table("model", "source ms", "onnxslim ms", "our ms", "times as fast", box=box.SIMPLE), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in (path for path in models if any(part in path.stem for part in args.only)):
            source, inputs = case(path, models[path], folder)
            with_onnxslim(source, slim := folder / "onnxslim.onnx")
            ours(source, result := folder / "ours.onnx", args.opset)
            seconds = latencies([source, slim, result], inputs)
            gains.append(min(seconds[:2]) / seconds[2])
            table.add_row(path.stem, *(f"{each * 1e3:.3f}" for each in seconds), f"{gains[-1]:.2f}")
            for file in (source, slim, result) if args.profile else ():
                CONSOLE.print(f"{path.stem}, {file.stem}: {kernels(file, inputs, folder)}", highlight=False)
    table.add_row("geometric mean", "", "", "", f"{np.exp(np.log(gains).mean()):.2f}", style="bold")
    CONSOLE.print(table)


if __name__ == "__main__":
    main()
