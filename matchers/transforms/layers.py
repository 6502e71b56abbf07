"""Changes to how a model computes, made on request."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from graphrewrite.core import engine, progress
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import ConstantParameters, InputParameters, constant, placeholder
from graphrewrite.core.transform import transform
from graphrewrite.core.types import FLOAT16, FLOAT32, INT8, UINT8, Array, DType, QType
from graphrewrite.matchers.analysis.flatten import stored_constant
from graphrewrite.matchers.analysis.integer_forms import requantized
from graphrewrite.matchers.building import taken
from graphrewrite.matchers.cleanup.conversions import MergeCasts, RemoveNoopConversion
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.conversion import CastParameters, DequantizeParameters, QuantizeParameters, cast
from graphrewrite.ops.convolution import Convolution
from graphrewrite.ops.half_floats import half_batch_norm
from graphrewrite.ops.movement import concat, split
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.recurrent import Recurrent


@transform
def split_grouped_convs(graph: NNGraph, depthwise: bool = False) -> NNGraph:
    """Turns each grouped convolution into one convolution for each group. `depthwise` ones stay, unless asked for."""

    def pieces(value: Value, draft: Value, groups: int) -> Sequence[Value]:
        stored = stored_constant(graph, value)
        if stored is None:
            return split(draft, 0, [value.shape[0] // groups] * groups)
        parts = [taken(stored, rows, 0) for rows in np.arange(value.shape[0]).reshape(groups, -1)]
        return parts if stored is value else [value.node(part) for part in parts]

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        if not isinstance(node, Convolution) or node.groups == 1:
            return None
        x, weights = operands[:2]
        if node.channels(weights.shape) == 1 and not depthwise:
            return None
        axis = node.channel_axis(x.rank)
        inputs = split(x, axis, [node.channels(weights.shape)] * node.groups)
        constants = [pieces(*pair, node.groups) for pair in zip(graph.operands(node)[1:], operands[1:], strict=True)]
        return concat([node.but(groups=1)(*group) for group in zip(inputs, *constants, strict=True)], axis)

    return graph.rebuilt(graph.redraft(translate))


@transform
def convert_to_uint8(graph: NNGraph) -> NNGraph:
    """Holds int8 activations as uint8, 128 higher, which ONNX Runtime runs faster on x86. The interface stays."""
    twins: dict[Value, Value] = {}

    def unsigned(x: Value) -> QType | None:
        if not (x.qtype and x.per_tensor and x.dtype is INT8):
            return None
        return evolve(x.qtype, dtype=UINT8, zero_points=(x.qtype.zero_point + 128,))

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        computes = node.selects or isinstance(node, Arithmetic | QuantizeParameters | DequantizeParameters)
        if not computes or all(x.data is not None for x in operands):
            return None
        given = list(operands)
        for port, x in enumerate(operands):
            is_weight = port and isinstance(node, Accumulating) and x.data is not None
            if (qtype := unsigned(x)) and not is_weight:
                given[port] = twins.get(x) or twins.setdefault(x, requantized(x, qtype))
        before = graph.results(node)
        if node.attributes.get("qtype") and (qtype := unsigned(before[0])):
            node = node.but(qtype=qtype)
        inner = node.apply(*given)
        results = [requantized(y, old.qtype) if old.qtype else y for y, old in zip(inner, before, strict=True)]
        twins.update(zip(results, inner, strict=True))
        return results

    return graph.rebuilt(graph.redraft(translate))


@transform
def convert_to_float16(graph: NNGraph, keep_io: bool = False) -> NNGraph:
    """Stores and computes all floats in 16 bits. With `keep_io`, inputs and outputs keep their types."""
    return _in_precision(graph, FLOAT16, keep_io)


@transform
def convert_to_float32(graph: NNGraph, keep_io: bool = False) -> NNGraph:
    """Stores and computes all floats in 32 bits. With `keep_io`, inputs and outputs keep their types."""
    return _in_precision(graph, FLOAT32, keep_io)


def _in_precision(graph: NNGraph, dtype: DType, keep_io: bool) -> NNGraph:
    inputs: dict[Parameters, Value] = {}

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Sequence[Value]:
        before = graph.results(node)[0]
        if isinstance(node, InputParameters):
            converts = before.dtype.is_float and not (keep_io and before in graph.inputs)
            inputs[node] = (placeholder(node.name, before.shape, dtype) if converts else node()).named(before.label)
            results: Sequence[Value] = [inputs[node]]
        elif isinstance(node, ConstantParameters) and before.dtype.is_float:
            # A batch norm narrows its own statistics, so none is clamped.
            statistic = all(isinstance(use.node, BatchNormParameters) and use.port for use in graph.uses(before))
            kept = statistic and dtype is FLOAT16
            results = [node() if kept else constant(_fitted(before.array, dtype, before.name), name=node.name)]
        elif isinstance(node, CastParameters):
            results = (node.but(dtype=dtype) if node.dtype.is_float else node).apply(*operands)
        elif isinstance(node, BatchNormParameters) and operands[0].dtype is FLOAT16 and before.dtype is not FLOAT16:
            results = [half_batch_norm(node, operands[0], list(map(as_before, graph.operands(node), operands))[1:])]
        elif (node.selects or isinstance(node, Arithmetic | Recurrent)) and all(
            value.qtype is None for value in operands
        ):
            results = node.apply(*operands)
        else:
            results = node.apply(*map(as_before, graph.operands(node), operands))
        return [_as_float(value, dtype) for value in results]

    def as_before(old: Value, new: Value) -> Value:
        return old.node() if old.data is not None else _as_float(new, old.dtype)

    drafts = graph.redraft(translate)
    outputs = {
        name: _as_float(drafts[value], value.dtype) if keep_io else drafts[value]
        for name, value in graph.named_outputs.items()
    }
    states = [
        State(inputs[s.read.node], drafts[s.write], s.initial.astype(drafts[s.read].dtype.numpy)) for s in graph.states
    ]
    converted = graph.rebuilt(drafts, [inputs[v.node] for v in graph.inputs], outputs, states)
    engine.optimize(converted, [RemoveNoopConversion, MergeCasts])
    return converted


def _as_float(value: Value, dtype: DType) -> Value:
    converts = value.dtype.is_float and value.dtype is not dtype and value.type.static
    return cast(value, dtype) if converts else value


def _fitted(array: Array, dtype: DType, name: str) -> Array:
    """The nearest numbers of the type, but no finite one becomes infinite, and no lone epsilon becomes zero."""
    limits = np.finfo(dtype.numpy)
    sizes = np.abs(array.astype(np.promote_types(array.dtype, dtype.numpy)))
    too_large = np.isfinite(sizes) & (sizes > limits.max)
    if too_large.any():
        progress.note(f"{name!r} has numbers too large for {dtype}, which are now {float(limits.max):g} in size")
    sizes = np.where(too_large, limits.max, sizes)
    if array.size == 1 and sizes > 0:
        sizes = np.maximum(sizes, limits.smallest_subnormal)
    return np.asarray(np.copysign(sizes, array), dtype.numpy)
