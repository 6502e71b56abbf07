"""Sequence models in integers: accuracy beside ONNX Runtime's quantizer, and instructions beside float.

    python -m benchmarks.sequences [MODEL...]

gtcrn_simple needs the program espeak-ng, which speaks its input.
"""

import argparse
import io
import logging
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from rich import box
from rich.console import Console
from rich.table import Table

import graphrewrite
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.quantization.error import sqnr
from graphrewrite.quantization.observe import as_inputs
from graphrewrite.quantization.quantize import quantize
from tests.support.datasets import Case, real_outputs
from tests.support.models import model_path
from tests.support.onnx_quantizer import onnx_runtime_outputs, quantized_by_onnx_runtime

TARGETS = ("rv32imc", "cortex-m4")
RATE, WINDOW = 16000, 512
SPEECH = [
    ("en-us", "Please turn off the kitchen lights.", 5),
    ("en+f3", "Six thick branches fell on the road.", 15),
    ("de", "Heute scheint die Sonne.", 0),
    ("en-gb+f2", "Who would have guessed the answer?", 10),
]
"""Voices, sentences and their dB above the noise. The last is not calibrated on."""
CONSOLE = Console(width=140)


def keywords(name):
    """The models were trained on the first 800 samples."""
    path, data = model_path(f"pytorch/{name}.onnx"), np.load(model_path("data/kws_mfcc_test1000.npz"))
    graph = graphrewrite.load(path)
    samples = [[x.reshape(graph.inputs[0].shape).astype(np.float32) / 10] for x in data["x"]]
    return Case(path, graph, samples[:200], samples[800:], data["y"][800:])


def noisy_spectra(voice, sentence, decibels, random):
    spoken = subprocess.run(["espeak-ng", "-v", voice, "--stdout", sentence], capture_output=True, check=True).stdout
    sound, rate = soundfile.read(io.BytesIO(spoken))
    count = len(sound) * RATE // rate
    sound = np.fft.irfft(np.fft.rfft(sound), count) * RATE / rate
    pink = np.fft.irfft(np.fft.rfft(random.normal(size=count)) / np.sqrt(np.arange(count // 2 + 1) + 20), count)
    sound += pink * sound.std() / pink.std() * 10 ** (-decibels / 20)
    frames = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[:: WINDOW // 2]
    spectra = np.fft.rfft(frames * np.sqrt(np.hanning(WINDOW + 1)[:-1]))
    return np.stack([spectra.real, spectra.imag], -1).astype(np.float32)[:, None, :, None]


def with_caches(graph, frames):
    """Each frame with the caches that the model gave for the last, and its first output, both as real numbers."""
    caches = [np.zeros(value.shape, np.float32) for value in graph.inputs[1:]]
    for frame in frames:
        sample = [frame, *caches]
        results = graphrewrite.run(graph, as_inputs(graph, sample))
        enhanced, *caches = (y.type.real(array) for y, array in zip(graph.outputs, results, strict=True))
        yield sample, enhanced


def speech():
    path, random = model_path("onnx/gtcrn_simple.onnx"), np.random.default_rng(0)
    graph = with_fixed_shapes(graphrewrite.load(path))
    *heard, unseen = ([x for x, _ in with_caches(graph, noisy_spectra(*line, random))] for line in SPEECH)
    return Case(path, graph, [sample for clip in heard for sample in clip[::2]], unseen, None)


def compare(name, folder):
    case = speech() if name == "gtcrn_simple" else keywords(name)
    exact = real_outputs(case.graph, case.unseen)
    columns = "SQNR (dB)", "top-1 (%)", "CPU s", *(f"{target} instructions" for target in TARGETS)
    table = Table("", *columns, title=f"{name}, {len(exact)} unseen samples", box=box.SIMPLE)

    def row(label, scores, seconds, graph=None):
        counts = [f"{graphrewrite.profile(graph, target)['instructions']:,}" if graph else "" for target in TARGETS]
        top1 = "" if case.labels is None else f"{case.top1(scores):.1f}"
        table.add_row(label, f"{sqnr(exact, scores):.1f}", top1, f"{seconds:.1f}", *counts)

    row("float", exact, 0, case.graph)
    for scheme in ("int8", "int16x8"):
        start = time.process_time()
        graph, report = quantize(case.graph, case.calibration, scheme=scheme)
        seconds = time.process_time() - start
        CONSOLE.print(*report["notes"], sep="\n", markup=False)
        if case.labels is None:  # The model hears its own caches, so that errors can add up.
            scores = np.array([y.ravel() for _, y in with_caches(graph, [sample[0] for sample in case.unseen])])
        else:
            scores = real_outputs(graph, case.unseen)
        row(scheme, scores, seconds, graph)
    for calibrator in ("MinMax", "Percentile"):
        start = time.process_time()
        # It fails on a grouped transposed convolution if each channel has a scale.
        path = quantized_by_onnx_runtime(case, folder, calibrator=calibrator, per_channel=name != "gtcrn_simple")
        row(f"ONNX Runtime {calibrator}", onnx_runtime_outputs(path, case.unseen), time.process_time() - start)
    CONSOLE.print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["cnn_gru", "transformer", "causal_tcn", "gtcrn_simple"])
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().models:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
