"""Damaged TFLite files: the single-operator cases with bytes, or parts of their structure, changed."""

from contextlib import suppress
from functools import cache

import numpy as np
from attrs import evolve

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import GraphRewriteError, MatcherError, ModelError
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.types import QType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.model import ELEMENT_TYPES
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.ops.binary import add
from tests.support.tflite_cases import MAKERS, cases

NUMBERS = (0, 1, 2, 3, 5, -1, -2, 127, 1000, 2**16, 2**31 - 1, -(2**31))
SCALES = (1e-44, 1e-30, 1e-9, 1.0, 1e9, 3e38)


@cache
def seeds():
    x, total = placeholder("x", [3]), placeholder("total", [3])
    stateful = to_bytes(NNGraph([x], [y := add(x, total)], [State(total, y, np.ones(3, np.float32))]))
    return [case.data for key in MAKERS for case in cases(*key, 1)] + [stateful] * 10


def with_bytes_changed(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) - 4)
        if random.random() < 0.5:
            data[at] = random.randrange(256)
        else:
            data[at & ~3 : (at & ~3) + 4] = random.choice(NUMBERS).to_bytes(4, "little", signed=True)
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.05 else data)


def _change_tensor(tensor, random):
    shape, dtype, qtype = list(tensor.type.shape), tensor.type.dtype, tensor.type.qtype
    change = random.randrange(5)
    if change == 0:
        shape[random.randint(0, len(shape)) : random.randint(0, len(shape))] = random.choices(
            NUMBERS, k=random.randint(0, 1)
        )
    elif change == 1:
        dtype = random.choice(list(ELEMENT_TYPES.values()))
    elif change == 2:
        qtype = random.choice([None, QType(dtype, (random.choice(SCALES),), (0,)), QType(dtype, (1.0, 2.0), (0, 0), 0)])
    elif change == 3 and tensor.data is not None and tensor.data.size:
        tensor.data = tensor.data.copy()
        tensor.data.flat[random.randrange(tensor.data.size)] = np.array(random.choice(NUMBERS)).astype(
            tensor.data.dtype
        )
    else:
        tensor.variable, tensor.dynamic = random.random() < 0.3, random.random() < 0.7
    tensor.type = evolve(tensor.type, shape=tuple(shape), dtype=dtype, qtype=qtype)
    if tensor.data is not None and change < 2 and min(shape, default=0) >= 0 and tensor.type.size < 2**12:
        tensor.data = np.resize(tensor.data, shape).astype(dtype.numpy) if dtype.numpy.kind in "biuf" else None


def with_structure_changed(data, random, subgraph=0):
    model = parse(data)
    operator = random.choice(model.subgraphs[subgraph].operators)
    tensors = [tensor for tensor in operator.inputs + operator.outputs if tensor]
    for tensor in operator.outputs:
        tensor.dynamic = random.random() < 0.5
    for _ in range(random.randint(1, 2)):
        change = random.random()
        if change < 0.65 and tensors:
            _change_tensor(random.choice(tensors), random)
        elif change < 0.85 and (
            names := [name for name, old in operator.options.items() if isinstance(old, int | float)]
        ):
            operator.options[random.choice(names)] = random.choice(NUMBERS)
        elif change < 0.92:
            operator.code = random.choice(list(MAKERS))[0]
        else:
            at = random.randint(0, len(operator.inputs))
            operator.inputs[at : at + random.randint(0, 1)] = random.choices([None, *tensors], k=random.randint(0, 1))
    return serialize(model)


def mutations(random, count):
    while count:
        # Some changes can't be stored, such as a number too large for its field.
        with suppress(TypeError, ValueError), np.errstate(all="ignore"):
            mutated = random.choice([with_bytes_changed, with_structure_changed])(random.choice(seeds()), random)
            count -= 1
            yield mutated


def exercise(data):
    """Reads a file, and if it is small, runs, optimizes and writes it. Any error but a clear one escapes."""
    try:
        graph = from_bytes(data)
    except ModelError:
        return "refused"
    graph = with_fixed_shapes(graph)
    if all(value.size < 2**20 for node in graph for value in graph.results(node)):
        for action in (
            lambda: graphrewrite.run(graph, random_inputs(graph)),
            lambda: to_bytes(graphrewrite.optimize(graph)),
        ):
            try:
                action()
            except MatcherError:
                raise
            except GraphRewriteError:
                pass
    return "ran"
