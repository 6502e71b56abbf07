"""Accuracy, time and memory of the quantizer, beside ONNX Runtime's.

    python -m benchmarks.quantization [--flash] [MODEL...]

Each model is calibrated on its first 200 samples and judged on the rest. Our int8 and int16x8 graphs are written as
TFLite and run in tflite-micro; the other schemes run in the executor.
"""

import argparse
import logging
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import graphrewrite
from graphrewrite.quantization.error import sqnr
from graphrewrite.quantization.observe import as_inputs
from graphrewrite.quantization.quantize import quantize
from graphrewrite.quantization.schemes import SCHEMES
from tests.support.c import assert_matches_executor
from tests.support.datasets import CLASSIFIERS, case, real_outputs
from tests.support.onnx_quantizer import onnx_runtime_outputs, quantized_by_onnx_runtime
from tests.support.tflite import run_micro

IN_TFLITE_MICRO = ("int8", "int16x8")
MIXED = {
    "resnet8": {
        "int8 --min-sqnr 36": {"min_sqnr": 36},
        "int8 --max-flash 56K": {"max_flash": 56 * 1024},
    }
}
FLASH_KB = {"resnet8": (56, 44), "kws_saved_model": (26,)}
"""Budgets for the linked total on a Cortex-M4."""
COSTS = ("flash_bytes", "arena_bytes", "modelled_cycles")
CONSOLE = Console(width=120)


def ours(model, folder, scheme="int8", **goals):
    start = time.process_time()
    graph, report = quantize(model.graph, model.calibration, scheme=scheme, **goals)
    seconds = time.process_time() - start
    if scheme not in IN_TFLITE_MICRO or goals:
        return real_outputs(graph, model.unseen), seconds, report["weights_bytes"]
    graphrewrite.save(graph, folder / "ours.tflite")
    outputs = run_micro(folder / "ours.tflite", [as_inputs(graph, sample) for sample in model.unseen])
    return np.array([graph.outputs[0].type.real(y).ravel() for y, *_ in outputs]), seconds, report["weights_bytes"]


def peer(model, calibrator, weights, folder):
    start = time.process_time()
    path = quantized_by_onnx_runtime(model, folder, calibrator=calibrator, weights=weights)
    seconds = time.process_time() - start
    return onnx_runtime_outputs(path, model.unseen), seconds, None


def compare(name, folder):
    model = case(name)
    exact = real_outputs(model.graph, model.unseen)
    title = f"{name}: float top-1 {model.top1(exact):.2f}% on {len(exact)} samples"
    table = Table("quantizer", "SQNR (dB)", "top-1 (%)", "CPU s", "flash bytes", title=title, box=box.SIMPLE)
    runs = {scheme: ours(model, folder, scheme) for scheme in SCHEMES}
    runs |= {label: ours(model, folder, **options) for label, options in MIXED.get(name, {}).items()}
    if model.path.suffix == ".onnx":
        for weights, calibrator in ("QInt8", "MinMax"), ("QInt8", "Percentile"), ("QInt4", "Percentile"):
            runs[f"ONNX Runtime {weights} {calibrator}"] = peer(model, calibrator, weights, folder)
    for label, (scores, seconds, flash) in runs.items():
        table.add_row(
            label, f"{sqnr(exact, scores):.1f}", f"{model.top1(scores):.2f}", f"{seconds:.1f}", str(flash or "")
        )
    CONSOLE.print(table)


def fit_flash(name):
    """The last two rows run in stripes. Accuracy is the executor's, whose bits the code is checked to give."""
    model = case(name)
    exact, budgets = real_outputs(model.graph, model.unseen), [{"max_flash": kb << 10} for kb in FLASH_KB[name]]
    table = Table("options", "SQNR (dB)", "top-1 (%)", *COSTS, title=f"{name} on cortex-m4", box=box.SIMPLE)
    for options in ({}, *budgets, {"least_ram": True}, {"least_ram": True, **budgets[-1]}):
        graph = graphrewrite.quantize(model.graph, model.calibration, target="cortex-m4", **options)
        assert_matches_executor(graph, "cortex-m4", [as_inputs(graph, model.unseen[0])], **options)
        scores, report = real_outputs(graph, model.unseen), graphrewrite.profile(graph, "cortex-m4", **options)
        figures = f"{sqnr(exact, scores):.1f}", f"{model.top1(scores):.2f}", *(f"{report[key]:,}" for key in COSTS)
        table.add_row(str(options), *figures)
    CONSOLE.print(table)


def whole_command(folder):
    """What a user waits for, start-up included."""
    model = case("resnet8")
    np.save(folder / "samples.npy", np.array(model.calibration)[:, 0])
    arguments = ["quantize", model.path, "--calibration", folder / "samples.npy", "-o", folder / "command.tflite"]
    subprocess.run([sys.executable, "-m", "graphrewrite", *arguments], check=True, capture_output=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    CONSOLE.print(
        f"graphrewrite quantize, resnet8: {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss >> 10} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CLASSIFIERS), metavar="MODEL", help=", ".join(CLASSIFIERS))
    parser.add_argument("--flash", action="store_true", help="measure budgets of flash instead")
    args = parser.parse_args()
    names = args.models
    logging.disable(logging.WARNING)
    if args.flash:
        for name in filter(FLASH_KB.get, names):
            fit_flash(name)
        return
    with tempfile.TemporaryDirectory() as folder:
        whole_command(Path(folder))
        for name in names:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
