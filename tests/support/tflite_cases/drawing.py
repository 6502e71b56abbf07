"""Random tensors and operators, and the table of cases."""

import zlib
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import random_array
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import BOOL, FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8, QType, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.importers.tflite.table import CODES

DTYPES = {"float": FLOAT32, "int8": INT8, "int16": INT16, "uint8": UINT8, "int32": INT32, "bool": BOOL}
DTYPES |= {"int4": INT8, "hybrid": FLOAT32}
MAKERS = {}
"""For each (code, kind): the function that draws a case, and whether tflite-micro has the kernel, or only LiteRT."""


class Case(NamedTuple):
    data: bytes
    samples: list
    operator: Operator


class Draw:
    """Random tensors of one kind of model."""

    def __init__(self, code, kind, seed):
        self.code, self.kind, self.dtype = code, kind, DTYPES[kind]
        self.random = np.random.default_rng([zlib.crc32(f"{code} {kind}".encode()), seed])
        self.quantized = self.dtype in (INT8, INT16, UINT8)
        self.inputs = {}

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, least=1, most=4):
        return tuple(self.number(1, 6) for _ in range(self.number(least, most)))

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def activation(self):
        return {"fused_activation_function": self.number(0, 3)}

    def qtype(self, reach=4.0):
        """One whose range is about +-reach."""
        if not self.quantized:
            return None
        scale = reach * 2 ** self.random.uniform(-1.5, 1.5) / 2 ** (self.dtype.bits - 1)
        zero_point = 0 if self.dtype is INT16 else int(self.dtype.min) + self.pick(0, *self.random.integers(60, 200, 4))
        return QType.of(self.dtype, scale, zero_point)

    def input(self, shape, qtype=None, adjust=lambda x: x, dtype=None):
        """`adjust` moves its samples into the operator's domain."""
        tensor = Tensor(
            f"x{len(self.inputs)}",
            TensorType(tuple(shape), dtype or self.dtype, None if dtype else qtype or self.qtype()),
        )
        self.inputs[tensor] = adjust
        return tensor

    def output(self, qtype=None, reach=4.0, dtype=None):
        """Its shape is filled in later."""
        return Tensor("y", TensorType((), dtype or self.dtype, None if dtype else qtype or self.qtype(reach)))

    def constant(self, shape, dtype, qtype=None, spread=1.0):
        tensor = TensorType(tuple(shape), dtype, qtype)
        data = random_array(tensor, self.random, spread)
        return Tensor("w", tensor, np.maximum(data, -dtype.max).astype(data.dtype) if dtype is INT8 else data)

    def weights(self, shape, axis, terms, per_channel=None):
        """Of such a size that a sum of so many products is about as large as one input."""
        if self.kind == "float":
            return self.constant(shape, FLOAT32, spread=terms**-0.5)
        dtype = {"int4": INT4, "uint8": UINT8}.get(self.kind, INT8)
        per_channel = dtype is not UINT8 and (self.flag() if per_channel is None else per_channel)
        scales = (
            2 ** self.random.uniform(-3, 0.5, shape[axis] if per_channel else 1) / terms**0.5 / 2 ** (dtype.bits - 1)
        )
        return self.constant(shape, dtype, QType.of(dtype, scales, self.number(100, 150) * (dtype is UINT8), axis))

    def bias(self, x, weights, channels, dtype=None):
        if not self.quantized:
            return self.constant([channels], FLOAT32)
        dtype = dtype or (INT64 if self.dtype is INT16 else INT32)
        qtype = QType.of(dtype, np.float32(x.type.qtype.scale) * np.float32(weights.type.qtype.scales), axis=0)
        return Tensor("b", TensorType.quantized((channels,), qtype), qtype.quantize(self.random.normal(size=channels)))

    def state(self, shape, dtype=None, qtype=None):
        return Tensor("state", TensorType(shape, dtype or self.dtype, qtype), variable=True)

    def operator(self, inputs, outputs, **options):
        outputs = outputs if isinstance(outputs, list) else [outputs]
        return Operator(self.code, inputs, outputs, CODES[self.code].options_table, options)

    def moving(self, inputs, results=1, like=0, **options):
        """An operator whose results are quantized as one of its inputs is."""
        return self.operator(inputs, [self.output(inputs[like].type.qtype) for _ in range(results)], **options)

    def sample(self, tensor):
        plain = tensor.type.dtype is INT32
        array = (
            self.random.integers(-99, 100, tensor.type.shape) if plain else random_array(tensor.type, self.random, 2)
        )
        return np.asarray(self.inputs[tensor](array)).astype(tensor.type.dtype.numpy)


def numbers(values):
    array = np.asarray(values, np.int32)
    return Tensor("n", TensorType(array.shape, INT32), array)


def model_of(operator, inputs):
    return serialize(Model([Subgraph(list(inputs), operator.outputs, [operator])]))


def cases(code, kind, count):
    for seed in range(count):
        draw = Draw(code, kind, seed)
        operator = MAKERS[code, kind][0](draw)
        for tensor, value in zip(operator.outputs, from_bytes(model_of(operator, draw.inputs)).outputs, strict=True):
            tensor.type = tensor.type.with_shape(value.shape)
        samples = [[draw.sample(tensor) for tensor in draw.inputs] for _ in range(4)]
        yield Case(model_of(operator, draw.inputs), samples, operator)


def side_by_side(chosen):
    """One graph of many cases, since each build of C takes a while. Also its samples."""
    inputs, outputs, states = [], [], []
    for case in chosen:
        graph = from_bytes(case.data)
        drafts = graph.redraft()
        inputs += [drafts[value] for value in graph.inputs]
        outputs += [(f"{case.operator.code}_{len(outputs)}_{n}", drafts[v]) for n, v in enumerate(graph.outputs)]
        states += graph.states_among(drafts)
    samples = [
        [np.asarray(x) for part in parts for x in part] for parts in zip(*(c.samples for c in chosen), strict=True)
    ]
    return NNGraph(inputs, dict(outputs), states), samples


def maker(codes, micro="", litert=""):
    def register(make):
        for code in codes.split():
            MAKERS.update({(code, kind): (make, kind in micro.split()) for kind in f"{micro} {litert}".split()})
        return make

    return register


ALL = "float int8 int16"


def broadcast_pair(d):
    shape = d.shape()
    return d.pick(1, -1), shape, d.pick(shape, tuple(d.pick(1, n) for n in shape)[d.number(0, len(shape) - 1) :])
