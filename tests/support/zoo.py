"""Every public model, loaded as its user would load it."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.fixing import with_fixed_shapes
from tests.support.models import model_path, models_in
from tests.support.onnx import FIXED_SHAPES

ZOO = [*models_in("tflite"), *models_in("onnx"), *models_in("qonnx"), "nnir/graph.nnir"]
STREAM_STEPS = 20

_OPTIONS = {
    "gtcrn_simple.onnx": {"states": {f"{name}_cache_out": f"{name}_cache" for name in ("conv", "tra", "inter")}},
    "silero_vad_16k_op15.onnx": {"bind": {"sr": 16000}, "states": {"stateN": "state"}},
}


def load(name):
    path = model_path(name)
    if not name.startswith("nnir/"):
        options = _OPTIONS.get(path.name, {})
        return with_fixed_shapes(graphrewrite.load(path, input_shapes=FIXED_SHAPES.get(path.name), **options))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "model.nnir")
        (folder / "binary").mkdir(parents=True)
        shutil.copy(path, folder)
        _write_random_weights(folder)
        return graphrewrite.load(folder)


def _write_random_weights(folder):
    """Scaled so that activations neither die out nor blow up."""
    random = np.random.default_rng(0)
    for line in (folder / "graph.nnir").read_text().splitlines():
        if line.startswith("initializer|"):
            name, _, lengths, *_ = line.partition("|")[2].split(";")
            shape = [int(length) for length in lengths.split(",")]
            weights = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
            weights.astype("<f4").tofile(folder / "binary" / f"{name}.raw")


def samples_for(graph, count=2):
    """A stream for a model with state."""
    return [random_inputs(graph, seed) for seed in range(STREAM_STEPS if graph.states else count)]
