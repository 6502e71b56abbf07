"""Changes the types at which a quantized graph takes its inputs and gives its outputs."""

from collections.abc import Mapping

from graphrewrite.core import engine
from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.types import INT8, DType, QType
from graphrewrite.matchers.analysis.integer_forms import covering, fixed_output, real_bounds, requantized, signed
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters, dequantize, quantize

IO_TYPES = ("int8", "uint8", "int16", "float")


def io_type(name: str) -> DType | None:
    """The integer type of that name, or None for float."""
    if name.lower() not in IO_TYPES:
        raise unknown("interface type", name, IO_TYPES)
    return None if name.lower() == "float" else DType.of(name)


def with_io(graph: NNGraph, io: str) -> NNGraph:
    """The graph with its real-valued inputs and outputs as one of the IO_TYPES. Indices stay as they are."""
    dtype = io_type(io)
    if dtype:
        graph = graph.copy()
        engine.optimize(graph, select(["cleanup", "integer"]))
    inputs = {value.node: _input(graph, value, dtype) for value in graph.inputs}

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Value | None:
        if isinstance(node, QuantizeParameters) and (source := inputs.get(graph.operands(node)[0].node)):
            return _converted(source, node.qtype) if source.qtype else None
        if node not in inputs:
            return None
        (old,), new = graph.results(node), inputs[node]
        return _converted(new, old.qtype) if old.qtype else new

    drafts = graph.redraft(translate)
    named = graph.named_outputs.items()
    outputs = {name: _output(graph, name, value, drafts, dtype) for name, value in named}
    changed = graph.rebuilt(drafts, list(inputs.values()), outputs)
    engine.optimize(changed, select(["cleanup", "integer" if dtype else "dequantize-signed"]))
    return changed


def _input(graph: NNGraph, value: Value, dtype: DType | None) -> Value:
    name, qtype = value.node.name, value.qtype
    if not (qtype or value.dtype.is_float):
        return value.node()
    if dtype is None:
        return placeholder(name, value.shape) if qtype else value.node()
    if qtype is None:
        found = {user.qtype if isinstance(user, QuantizeParameters) else None for user in graph.users(value)}
        qtype = found.pop() if len(found) == 1 else None
    return placeholder(name, value.shape, qtype=_in_type(qtype, dtype, f"input {name!r}"))


def _output(graph: NNGraph, name: str, value: Value, drafts: Mapping[Value, Value], dtype: DType | None) -> Value:
    if not (value.qtype or value.dtype.is_float):
        return drafts[value]
    if dtype is None:
        return dequantize(drafts[value]) if value.qtype else drafts[value]
    if isinstance(value.node, DequantizeParameters):
        (value,) = graph.operands(value.node)
    qtype = _in_type(value.qtype or fixed_output(value.node, INT8), dtype, f"output {name!r}")
    # With ONNX's rounding, the `integer` rules go on to make a last float softmax an integer one.
    return _converted(drafts[value] if value.qtype else quantize(drafts[value], signed(qtype), True), qtype)


def _converted(x: Value, qtype: QType) -> Value:
    """x in this quantization, by way of int8, since TFLite converts uint8 to and from nothing else."""
    if x.qtype == qtype:
        return x
    return requantized(requantized(requantized(x, signed(x.qtype)) if x.qtype else x, signed(qtype)), qtype)


def _in_type(qtype: QType | None, dtype: DType, what: str) -> QType:
    """The same range in another type."""
    if qtype is None or qtype.axis is not None:
        raise RequestError(f"{what} has no one quantization to make it {dtype} with: give --calibration")
    if qtype.dtype is dtype:
        return qtype
    if qtype.dtype.bits == dtype.bits:
        return QType.of(dtype, qtype.scale, qtype.zero_point + dtype.min - qtype.dtype.min)
    low, high = real_bounds(qtype).tolist()
    return covering(low, high, dtype)
