"""The onnx package's own node cases, as graphs with their inputs and the expected outputs."""

import re
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from graphrewrite import interface
from graphrewrite.core.errors import GraphRewriteError
from graphrewrite.core.formats import ReadOptions
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.importers.onnx.schemas import schema_of
from graphrewrite.importers.onnx.tensors import tensor_type

SHAPE_LIKE = re.compile(
    r"(output_|image_|block_)?shape|ax[ei]s|starts|ends|steps|pads|constant_value|repeats|split|sizes?|scales|roi|k"
    r"|depth|start|limit|delta|ratio|training_mode|cond|sequence_lens|M|\w+_(scale|zero_point|length)|frame_step"
    r"|count|num_mel_bins|sample_rate|\w+_hertz"
)
"""The standard's names for the inputs that real models hold as constants."""
_ALSO_SHAPE_LIKE = {"TopK": "K", "ConstantOfShape": "input", "Compress": "condition"}
PASSING_FILE = Path(__file__).parents[1] / "onnx" / "backend_passing.txt"
IMPRECISE = (
    "test_attention_4d_causal_fp16",
    "test_attention_4d_causal_fp16_expanded",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    *(
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
        for bits in (16, 32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ),
)
"""The cases that miss their tolerance.

They ask for log(1 + x) from a sum that is rounded to its type first, or for the reference's own rounding errors.
"""
RANDOM = re.compile(r"test_(bernoulli|training_dropout(_default)?(_mask)?$)")


class Case(NamedTuple):
    name: str
    op_type: str
    model: onnx.ModelProto
    feeds: dict
    bound: frozenset
    expected: list
    rtol: float
    atol: float

    @property
    def left_out(self):
        """Why it is not a case on numeric tensors with static shapes. Empty if it is one."""
        types = [entry.type for entry in (*self.model.graph.input, *self.model.graph.output)]
        if not all(stated.HasField("tensor_type") for stated in types):
            return "sequences and optionals"
        if any(stated.tensor_type.elem_type == onnx.TensorProto.STRING for stated in types):
            return "strings"
        if any(tensor_type(stated).dtype.name == "object" for stated in types):
            return "bfloat16 and floats of 8 bits or fewer"
        if self.op_type in ("NonZero", "Unique", "NonMaxSuppression", "ImageDecoder"):
            return "shapes that depend on the data"
        return "random results" if RANDOM.match(self.name) else ""

    @property
    def inputs(self):
        return [array for name, array in self.feeds.items() if name not in self.bound]

    def graph(self):
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        bind = {name: self.feeds[name] for name in self.bound}
        shapes = {name: array.shape for name, array in self.feeds.items()}
        return interface.bind(from_model(model, ReadOptions(input_shapes=shapes, bind=bind), name=self.name), bind)

    def verdict(self, run):
        """ "passed", or "refused: why" or "wrong: how", for a function from the graph and inputs to outputs."""
        try:
            outputs = run(self.graph(), self.inputs)
        except GraphRewriteError as error:
            return f"refused: {error}"
        for actual, expected in zip(outputs, self.expected, strict=True):
            if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                return f"wrong: {actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
            close = np.isclose(actual, expected, self.rtol, self.atol, True) if actual.dtype.kind == "f" else False
            if not (same := close | (actual == expected)).all():
                return f"wrong: {actual[~same].ravel()[:3]} for {expected[~same].ravel()[:3]}"
        return "passed"


def _array(given):
    array = onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given
    if isinstance(array, np.ndarray | np.generic) and (packed := re.fullmatch(r"(u?int)[24]", array.dtype.name)):
        return array.astype(f"{packed[1]}8")
    return np.asarray(array) if isinstance(array, np.generic | int | float) else array


def _shape_like(model):
    node = model.graph.node[0]
    schema = schema_of(node.domain, node.op_type, model.opset_import[0].version)
    formals = [formal.name for formal in schema.inputs] if schema else []
    special = _ALSO_SHAPE_LIKE.get(node.op_type)
    pairs = zip(node.input, formals, strict=False)
    return frozenset(name for name, formal in pairs if name and (SHAPE_LIKE.fullmatch(formal) or formal == special))


@cache
def cases():
    """An expanded case holds an operator's definition in other operators, and is bound as the plain one is."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = {case.name: case for case in collect_testcases()}
    listed = []
    for name, case in found.items():
        plain = found.get(name.partition("_expanded")[0], case).model
        inputs, outputs = case.data_sets[0]
        feeds = {entry.name: _array(x) for entry, x in zip(case.model.graph.input, inputs, strict=True)}
        bound, expected = _shape_like(plain) & set(feeds), list(map(_array, outputs))
        listed.append(Case(name, plain.graph.node[0].op_type, case.model, feeds, bound, expected, case.rtol, case.atol))
    return listed


def passing_cases():
    """Those that are pinned as passing, as far as the installed onnx has them."""
    pinned = set(PASSING_FILE.read_text().split())
    return [case for case in cases() if case.name in pinned]
