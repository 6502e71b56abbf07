"""graphrewrite beside onnxslim on models whose batch or length is symbolic, with the symbols kept.

    python -m benchmarks.symbolic [FOLDER]

FOLDER holds the larger public models under the names in LARGE. Each result must equal its source under ONNX Runtime at
three sizes. Both tools write the same opset: the source's, or 13 if that is older. Times are CPU seconds to load,
optimize and save, the best of two runs. Constant nodes are not counted.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from rich import box
from rich.table import Table

import graphrewrite
from benchmarks.optimizers import CONSOLE, census, ours, timed, with_onnxslim, with_precise_sigmoids
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.specializing import symbols_of
from graphrewrite.generators.onnx.writer import OLDEST_OPSET
from tests.support.models import MODELS

SMALL = {
    "onnx/ch_ppocr_mobile_v2.0_cls_infer": [(1, 48, 192), (2, 48, 100), (3, 40, 33)],
    "onnx/espdl_tvm_example": [(1,), (2,), (5,)],
    "onnx/micro_kws_m_static_qdq": [(1,), (2,), (5,)],
    "onnx/silero_vad_16k_op15": [(1, 576), (2, 576), (3, 512)],
    "onnx/yunet_n_dynamic": [(1, 32, 32), (2, 160, 96), (1, 64, 320)],
    "pytorch/decoder": [(1, 1, 1, 0), (2, 5, 8, 3), (3, 1, 10, 9)],
    "../cases/output_near_zero": [(1,), (2,), (9,)],
    "../cases/symbolic_boxes": [(1,), (2,), (9,)],
    "../cases/symbolic_time": [(1,), (2,), (9,)],
}
"""Three sets of lengths for each model, in the order in which its inputs name the symbols."""
LARGE = {
    "minilm": [(1, 1), (2, 17), (3, 64)],
    "minilm_quantized": [(1, 1), (2, 17), (3, 64)],
    "distilgpt2_with_past": [(1, 1, 8, 7), (2, 5, 5, 0), (3, 4, 10, 6)],
    "whisper_tiny_encoder": [(1, 80, 3000), (2, 80, 3000), (1, 80, 2999)],
    "piper": [(1, 1), (1, 4), (2, 30)],
}


def feeds(graph, lengths):
    binding = dict(zip(symbols_of(graph.inputs), lengths, strict=True))
    given = dict(zip(graph.input_names, random_inputs(graph, lengths=binding), strict=True))
    special = {"sr": 16000, "scales": [0, 1, 0], "input_lengths": lengths[-1], "attention_mask": 1}
    return {name: np.full_like(x, special[name]) if name in special else x for name, x in given.items()}


def session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = with_precise_sigmoids(path).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def worst_error(source, result, sizes):
    """The greatest difference at any size, relative to the greatest element of its output."""
    graph, before, after, errors = graphrewrite.load(source), session(source), session(result), []
    for inputs in map(partial(feeds, graph), sizes):
        for old, new in zip(before.run(None, inputs), after.run(None, inputs), strict=True):
            assert old.shape == new.shape, (source, old.shape, new.shape)
            errors.append(np.abs(old - new).max() / max(np.abs(old).max(), 1e-30))
    return max(errors)


def compared(path, sizes, folder):
    """Nodes of the source, and the nodes, bytes and seconds of each tool; then our error."""
    source, target, model = path, folder / "target.onnx", onnx.load(path)
    if next(entry.version for entry in model.opset_import if not entry.domain) < OLDEST_OPSET:
        onnx.save(onnx.version_converter.convert_version(model, OLDEST_OPSET), source := folder / "source.onnx")
    del model
    figures = []
    for tool, given in ((with_onnxslim, source), (partial(ours, opset=None), path)):
        seconds = timed(tool, given, target, runs=2)
        figures.append((census(target)[0], target.stat().st_size, seconds))
    return [census(path)[0], *np.ravel(figures, order="F")], worst_error(path, target, sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", default="", help="a part of a model's name")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    models = {MODELS / f"{name}.onnx": sizes for name, sizes in SMALL.items()}
    models |= {args.folder / f"{name}.onnx": sizes for name, sizes in LARGE.items() if args.folder}
    columns = [f"{tool} {unit}" for unit in ("nodes", "bytes", "seconds") for tool in ("onnxslim", "our")]
    table, totals = Table("model", "nodes", *columns, "error", box=box.SIMPLE), np.zeros(7)

    def cells(figures):
        return [*(f"{count:,.0f}" for count in figures[:5]), *(f"{seconds:.2f}" for seconds in figures[5:])]

    with tempfile.TemporaryDirectory() as folder:
        for path in (path for path in models if args.only in path.stem):
            figures, error = compared(path, models[path], Path(folder))
            table.add_row(path.stem, *cells(figures), f"{error:.0e}")
            totals += figures
    table.add_row("all", *cells(totals), style="bold")
    CONSOLE.print(table)


if __name__ == "__main__":
    main()
