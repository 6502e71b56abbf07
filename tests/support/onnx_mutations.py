"""Damages the structure of the onnx package's node cases, which reaches handlers that damaged bytes seldom do."""

import random
from functools import cache
from itertools import groupby

import numpy as np
import onnx
from onnx import numpy_helper

from graphrewrite import optimize, run
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.generators.onnx.writer import to_model
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx_backend import cases

_INTEGERS = [0, 0, 1, -1, 2, 3, -2, -7, 5, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
_REALS = [0.0, -1.0, 0.3, 1e-30, 1e30, float("nan"), float("inf")]


@cache
def _seeds():
    """For each operator, its cases with their shape-like inputs as initializers."""
    plain = [case for case in cases() if "expanded" not in case.name and not case.left_out]
    by_operator = groupby(sorted(plain, key=lambda case: case.op_type), lambda case: case.op_type)
    return [list(group) for _, group in by_operator]


def _attribute(model, node, rng):
    if not node.attribute or rng.random() < 0.3:
        donor = rng.choice(rng.choice(_seeds())).model.graph.node[0]
        node.attribute.extend(donor.attribute[:1])
        return
    attribute = rng.choice(node.attribute)
    attribute.i, attribute.f = (
        (rng.choice(_INTEGERS), 0) if attribute.type == attribute.INT else (0, rng.choice(_REALS))
    )
    attribute.ClearField("f" if attribute.type != attribute.FLOAT else "i")
    if attribute.type not in (attribute.INT, attribute.FLOAT):
        attribute.ClearField("i")
    if attribute.ints:
        _damage_list(attribute.ints, rng)
    if attribute.s:
        attribute.s = bytes(rng.sample(attribute.s, len(attribute.s)))[: rng.choice([1, 99])]
    if rng.random() < 0.15:
        node.attribute.remove(attribute)


def _damage_list(numbers, rng):
    listed = list(numbers)
    at = rng.randrange(len(listed) + 1)
    listed[at : at + rng.randrange(2)] = [rng.choice(_INTEGERS)] * rng.choice([0, 1, 1])
    numbers[:] = listed


def _input_type(model, node, rng):
    for entry in rng.sample(list(model.graph.input), min(len(model.graph.input), rng.choice([1, 9]))):
        entry.type.tensor_type.elem_type = 1 + rng.randrange(16)


def _input_shape(model, node, rng):
    if model.graph.input:
        shape = rng.choice(model.graph.input).type.tensor_type.shape
        lengths = [dimension.dim_value for dimension in shape.dim]
        _damage_list(lengths, rng)
        del shape.dim[:]
        for length in lengths:
            shape.dim.add(dim_value=length)


def _constant(model, node, rng):
    if model.graph.initializer:
        tensor = rng.choice(model.graph.initializer)
        array = numpy_helper.to_array(tensor)
        numbers = array.ravel().tolist()
        _damage_list(numbers, rng)
        with np.errstate(all="ignore"):
            damaged = np.array(numbers).astype(array.dtype)
        tensor.CopyFrom(
            numpy_helper.from_array(damaged.reshape(array.shape if damaged.size == array.size else -1), tensor.name)
        )


def _wiring(model, node, rng):
    names = rng.choice([node.input, node.input, node.output])
    at = rng.randrange(len(names) + 1)
    listed = list(names)
    listed[at : at + rng.randrange(2)] = [rng.choice(["", "other", *node.input, *node.output])] * rng.randrange(2)
    names[:] = listed


def _operator(model, node, rng):
    if rng.random() < 0.5:
        node.op_type = rng.choice(_seeds())[0].op_type
    else:
        model.opset_import[0].version = rng.choice([0, 1, 7, 9, 10, 11, 13, 18, 21, 99, -1])


DAMAGES = [_attribute, _attribute, _input_type, _input_shape, _input_shape, _constant, _wiring, _operator]


def mutant(seed):
    rng = random.Random(seed)
    case = rng.choice(rng.choice(_seeds()))
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.graph.initializer.extend(numpy_helper.from_array(case.feeds[name], name) for name in sorted(case.bound))
    for _ in range(rng.choice([1, 1, 2])):
        rng.choice(DAMAGES)(model, model.graph.node[0], rng)
    return model


def outcome(seed):
    """ "result", or "error" for a refusal in one line. Anything else is raised."""
    try:
        graph = optimize(from_model(mutant(seed)))
        to_model(graph, 20)
        if all(value.type.static and value.size < 10**6 for value in (*graph.inputs, *graph.outputs)):
            run(graph, random_inputs(graph))
    except (ModelError, RequestError) as error:
        if "\n" in str(error):
            raise
        return "error"
    return "result"
