"""Graphs that are close to a given one, in the ways that unsound rules overlook."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, repeat
from typing import Any

import numpy as np
from attrs import Attribute

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters, InputParameters, constant, placeholder
from graphrewrite.core.types import FLOAT32, INT8, INT32, Array, QType
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.convolution import Convolution
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.movement import IdentityParameters
from graphrewrite.ops.pooling import Pool
from graphrewrite.ops.unary import CeilParameters, FloorParameters
from graphrewrite.testing.settings import attribute_fields, settings_for

MOST_VALUES = 6
"""The most inner values, and the most constants, of an example that are varied."""


def variations(graph: NNGraph) -> Iterator[tuple[str, NNGraph]]:
    """Each variation that is a valid graph, with what was changed."""
    for change, make in _recipes(graph):
        try:
            varied = make()
            arrays = [array for value, array in Executor(varied).trace(random_inputs(varied)) if is_layer(value.node)]
        except ModelError:
            continue
        if all(np.isfinite(array).all() for array in arrays):
            yield change, varied


def _recipes(graph: NNGraph) -> Iterator[tuple[str, Callable[[], NNGraph]]]:
    inner = [value for node in graph.layers() for value in graph.results(node) if not graph.is_output(value)]
    constants = [graph.results(node)[0] for node in graph.order() if isinstance(node, ConstantParameters)]
    for value in inner[-MOST_VALUES:]:
        yield f"{value.name} as an output", partial(_exposed, graph, [value], lambda same: same)
        yield f"another consumer of {value.name}", partial(_exposed, graph, [value], IdentityParameters())
    if constants:
        yield "shared constants", partial(_exposed, graph, constants, IdentityParameters())
    for value in [value for value in constants if value.dtype.is_float][:MOST_VALUES]:
        first_only = np.arange(value.size).reshape(value.shape) == 0
        yield f"{value.name} negated", partial(_with_constant, graph, value, -value.array)
        yield (
            f"one sign of {value.name} changed",
            partial(_with_constant, graph, value, np.where(first_only, -value.array, value.array)),
        )
        yield f"{value.name} a little greater", partial(_with_constant, graph, value, value.array + 0.01)
    yield from _other_attributes(graph)
    if any(value.dtype.is_float for value in graph.outputs):
        yield "steps after it", partial(_before_steps, graph)
        for value in [value for value in constants if value.dtype.is_float][:MOST_VALUES]:
            yield f"steps after it, and {value.name} at 61", partial(_before_steps, graph, value)
    if all(value.dtype is FLOAT32 for value in (*graph.inputs, *inner, *graph.outputs)):
        yield "int8 quantization", partial(_quantized, graph, repeat(-5))
        yield "int8 quantization that changes in each layer", partial(_quantized, graph, cycle(range(-5, 6)))


def _other_attributes(graph: NNGraph) -> Iterator[tuple[str, Callable[[], NNGraph]]]:
    """Each attribute is changed in one layer, and then in all of its kind, since a rule may ask that they agree."""
    layers = [node for node in graph.layers() if node.evaluable and graph.operands(node)][-MOST_VALUES:]
    for node in layers:
        alike = [other for other in layers if type(other) is type(node)]
        for field in _variable_fields(graph, node):
            choices = {
                each: settings_for(type(each), field, graph.operands(each)[0].shape, getattr(each, field.name))
                for each in alike
            }
            for place, setting in enumerate(choices[node]):
                if setting != getattr(node, field.name) and setting not in choices[node][:place]:
                    change = f"{field.name}={setting} in {node.name}"
                    yield change, partial(_with_settings, graph, field.name, {node: setting})
                if node is alike[0] and len(alike) > 1:
                    each_own = {each: own[place] for each, own in choices.items() if place < len(own)}
                    change = f"other {field.name} in each {node.kind}, such as {setting}"
                    yield change, partial(_with_settings, graph, field.name, each_own)


def _variable_fields(graph: NNGraph, node: Parameters) -> Iterator["Attribute[Any]"]:
    """A real number that sets an integer result is left alone, since the result's type was chosen to fit it."""
    is_whole = graph.results(node)[0].dtype.is_integer and not graph.results(node)[0].qtype
    for field in attribute_fields(type(node)) if not isinstance(node, Nested) else ():
        if getattr(node, field.name) is not None and not (is_whole and field.type is float):
            yield field


def _with_settings(graph: NNGraph, name: str, settings: Mapping[Parameters, object]) -> NNGraph:
    def translate(node: Parameters, operands: tuple[Value, ...]) -> tuple[Value, ...] | None:
        return node.but(**{name: settings[node]}).apply(*operands) if node in settings else None

    return graph.rebuilt(graph.redraft(translate))


def _exposed(graph: NNGraph, values: list[Value], consume: Callable[[Value], Value]) -> NNGraph:
    drafts = graph.redraft()
    exposed = [drafts[value] for value in graph.outputs] + [consume(drafts[value]) for value in values]
    return graph.rebuilt(drafts, outputs=exposed)


def _before_steps(graph: NNGraph, awkward: Value | None = None) -> NNGraph:
    """With each float output rounded down and up. A constant may become 61, which times its reciprocal is below 1."""
    if awkward:
        graph = _with_constant(graph, awkward, np.full(awkward.shape, 61))
    drafts = graph.redraft()
    outputs = [drafts[value] for value in graph.outputs]
    steps = [step(y) for y in outputs if y.dtype.is_float for step in (FloorParameters(), CeilParameters())]
    return graph.rebuilt(drafts, outputs=outputs + steps)


def _with_constant(graph: NNGraph, value: Value, data: Array) -> NNGraph:
    return graph.rebuilt(graph.redraft(lambda node, _: constant(data, value.dtype) if node is value.node else None))


def _quantized(graph: NNGraph, zero_points: Iterator[int]) -> NNGraph:
    """Every tensor in int8, with a scale that fits what one random run puts in it."""
    seen = dict(Executor(graph).trace(random_inputs(graph)))

    def fitting(array: Array, zero_point: int) -> QType:
        return QType.of(INT8, max(np.abs(array).max(initial=0), 1e-3) / 120, zero_point)

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        result = graph.results(node)[0]
        if isinstance(node, InputParameters):
            return placeholder(node.name, result.shape, qtype=fitting(seen[result], 3))
        if isinstance(node, ConstantParameters) and result.dtype.is_float:
            qtype = fitting(result.array, 0)
            return constant(qtype.quantize(result.array), qtype=qtype)
        if isinstance(node, Convolution | FullyConnectedParameters) and len(operands) == 3:
            x, weights, bias = operands
            if x.qtype and weights.qtype and bias.qtype:
                qtype = QType.of(INT32, x.qtype.scale * weights.qtype.scale)
                operands = x, weights, constant(qtype.quantize(bias.qtype.dequantize(bias.array)), qtype=qtype)
        if isinstance(node, Arithmetic) and not isinstance(node, Pool):
            return node.but(qtype=fitting(seen[result], next(zero_points)))(*operands)
        return None

    return graph.rebuilt(graph.redraft(translate))
