"""Small models with symbols, bodies, and signal and detection operators, and damage to their structure."""

import json
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import onnx

import graphrewrite
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.tflite.parse import parse
from tests.audio import test_micro_signals as signals
from tests.camera.test_suppression import onnx_model as suppression
from tests.onnx import test_control as control
from tests.support import onnx_mutations, tflite_fuzz
from tests.support.cli import EXAMPLES, FLOAT_MODEL, succeed
from tests.support.onnx import parsed
from tests.support.tflite_cases import MAKERS, cases
from tests.tflite import test_loops as loops
from tests.tflite import test_symbolic_control as symbolic

_HEADS = """(float[n, t, 8] x) => (float[n, t, 8] y) { s = Shape(x)  front = Slice(s, zero, two)
    split = Concat<axis = 0>(front, heads)  r = Reshape(x, split)  q = Transpose<perm = [0, 2, 1, 3]>(r)
    k = Transpose<perm = [0, 2, 3, 1]>(r)  m = MatMul(q, k)  p = Softmax<axis = -1>(m)  v = MatMul(p, q)
    b = Transpose<perm = [0, 2, 1, 3]>(v)  y = Reshape(b, s) }"""
_WINDOWS = """(float[n, 2, t] x) => (float[n, 2, ?] y, int64[?] ramp) { p = Pad(x, pads)  c = Conv<strides = [2]>(p, w)
    m = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(c)  u = Resize<mode = "nearest">(m, , scales)
    y = Tile(u, repeats)  s = Shape(y)  length = Gather(s, two)  ramp = Range(zero, length, two) }"""
_SPECTRA = """(float[1, 64, 1] x) => (float[1, ?, ?, ?] y, float[1, ?, ?, ?] z) { window = HannWindow(size)
    s = STFT<onesided = 1>(x, step, window, size)  y = DFT<axis = 2, inverse = 1>(s)  z = Mul(s, s) }"""
_RECURRENT = """(float[5, 1, 3] x) => (float[5, 1, 1, 2] y) { y = GRU<hidden_size = 2>(x, w, r) }"""


def onnx_models():
    texts = [control.IF, control.COUNTED, control.COUNTED_BY_ITS_CONDITION, control.UNTIL, control.NESTED]
    texts += [control.SCAN, control.GROWING, control.SLICING_SCAN]
    texts += [text.replace("2, 3]", "n, 3]") for text in (control.COUNTED, control.UNTIL, control.NESTED)]
    constants = {"pads": [0, 0, 2, 0, 0, 1], "scales": np.float32([1, 1, 2]), "repeats": [1, 1, 2], "zero": 0, "two": 2}
    models = [
        *map(control.model_of, texts),
        suppression(),
        parsed(_HEADS, zero=[0], two=[2], heads=[2, 4]),
        parsed(_WINDOWS, w=np.ones((2, 2, 3), np.float32), **constants),
        parsed(_SPECTRA, size=16, step=8),
        parsed(_RECURRENT, w=np.ones((1, 6, 3), np.float32), r=np.ones((1, 6, 2), np.float32)),
    ]
    return [model.SerializeToString() for model in models]


def tflite_models():
    detection = [case.data for key in MAKERS if "Detection" in key[0] for case in cases(*key, 1)]
    nested = [*map(serialize, (symbolic.branches(), symbolic.loop(), symbolic.loop(True)))]
    nested += [loops.looped(loops.gru), loops.looped(loops.lstm, 2), loops.looped(loops.rnn, end=None)]
    return [*map(signals.case_file, signals.CASES), *(detection + nested) * 2]


def transformed_models(folder):
    """As .grw files: what only transforms and the quantizer make."""
    path, sounds = folder / "seed.grw", EXAMPLES / "hearing"
    hearing = [sounds / "sounds.onnx", "--transform", "add-audio-front-end tf-signal rate=8000 window=256 hop=128"]
    (folder / "seed.onnx").write_bytes(onnx_models()[-1])
    np.save(folder / "steps.npy", np.linspace(-1, 1, 60, dtype=np.float32).reshape(4, 5, 3))
    for words in (
        ["convert", FLOAT_MODEL, "--transform", "add-image-front-end rgb565 20 16 std=255"],
        ["convert", *hearing, "--transform", "make-streaming axis=1 frames=128"],
        ["quantize", *hearing, "--calibration", sounds / "sounds.wav"],
        ["quantize", folder / "seed.onnx", "--calibration", folder / "steps.npy"],
    ):
        succeed(*words, "-o", path)
        yield path.read_bytes()


def as_grw(folder, suffix, data):
    (folder / f"seed{suffix}").write_bytes(data)
    graphrewrite.save(graphrewrite.load(folder / f"seed{suffix}"), folder / "seed.grw")
    return (folder / "seed.grw").read_bytes()


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _symbol(model, node, rng):
    terminals = [*model.graph.input, *model.graph.output]
    if lengths := [length for entry in terminals for length in entry.type.tensor_type.shape.dim]:
        rng.choice(lengths).dim_param = rng.choice(["n", "t", "", "n + 1", "2*t", "t/0", "n*n*n*n", "*/ \n"])


def _terminal(model, node, rng):
    if entries := rng.choice([model.graph.input, model.graph.output]):
        entry = rng.choice(entries)
        rng.choice([entries.remove, entries.append, lambda each: each.ClearField("type")])(entry)


def damaged_onnx(data, rng):
    """At a node or a terminal of the graph, or of any body."""
    model = onnx.load_from_string(data)
    for _ in range(rng.choice([1, 1, 2])):
        graph = rng.choice([model.graph, *_graphs(model.graph)])
        part = SimpleNamespace(graph=graph, opset_import=model.opset_import)
        with suppress(ValueError, OverflowError):  # Not every number can be stored.
            damage = rng.choice([*onnx_mutations.DAMAGES, _symbol, _symbol, _terminal])
            damage(part, rng.choice(graph.node), rng)
    return model.SerializeToString()


def damaged_tflite(data, rng):
    for _ in range(20):
        with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            return tflite_fuzz.with_structure_changed(data, rng, rng.randrange(len(parse(data).subgraphs)))
    return data


def _places(holder):
    for key, entry in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(entry, dict | list):
            yield from _places(entry)


def damaged_json(data, rng):
    """It stays JSON, and an entry mostly keeps its type, so the damage gets past the parser and the decoder."""
    document = json.loads(data)
    places = list(_places(document["nodes"]))
    for _ in range(rng.choice([1, 1, 2])):
        holder, key = rng.choice(places)
        with suppress(LookupError):
            entry = holder[key]
            alike = [other[at] for other, at in places if type(other[at]) is type(entry)]
            if rng.random() < 0.15:
                del holder[key]
            elif type(entry) is int:
                holder[key] = rng.choice([entry + 1, entry - 1, *tflite_fuzz.NUMBERS, 2**40, *rng.choices(alike, k=4)])
            else:
                holder[key] = json.loads(json.dumps(rng.choice(alike)))
    return json.dumps(document).encode()
