"""QONNX holds integers of any width in float tensors, and names their types in annotations."""

from collections.abc import Callable, Sequence

from onnx import GraphProto

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import FLOAT32, DType, Layout, TensorType
from graphrewrite.importers.onnx.annotations import DATATYPE, datatype_name, integer_type, tensor_name
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.conversion import CastParameters, in_dtype
from graphrewrite.ops.pooling import MaxPoolParameters, Pool
from graphrewrite.ops.qonnx import (
    Grid,
    IntQuantParameters,
    QuantAvgPoolParameters,
    ScaledParameters,
    ThresholdParameters,
)


@operator
class ChannelsLastPool(Parameters):
    """A pool that QONNX has with its channels last, so that it needs no transposes."""

    pool: Pool

    def infer(self, x: TensorType) -> TensorType:
        return self.pool.infer(x)


class Containers:
    """`graph` is the given one with QONNX's integers in floats, or that very graph if it is plain ONNX."""

    def __init__(self, graph: NNGraph) -> None:
        self.graph = self._source = graph
        self._kept: dict[str, dict[str, str]] = graph.metadata.get("qonnx", {})
        self._held: dict[Value, DType] = {}
        if "qonnx" in graph.metadata or any(isinstance(node, Grid | ThresholdParameters) for node in graph):
            drafts = graph.redraft(self._translate)
            outputs = [in_dtype(drafts[value], value.dtype) for value in graph.outputs]
            self.graph = graph.rebuilt(drafts, outputs=dict(zip(graph.output_names, outputs, strict=True)))

    def annotate(self, proto: GraphProto, name_of: Callable[[Value], str | None]) -> None:
        if not (self._kept or self._held):
            return
        notes: dict[str, dict[str, str]] = {}
        for value in (value for node in self.graph.order() for value in self.graph.results(node)):
            note = dict(self._kept.get(tensor_name(value), {}))
            if value in self._held:
                note[DATATYPE] = datatype_name(self._held[value])
            if note and (name := name_of(value)):
                notes[name] = note
        for name, note in notes.items():
            annotation = proto.quantization_annotation.add(tensor_name=name)
            for key, text in note.items():
                annotation.quant_parameter_tensor_names.add(key=key, value=text)

    def _translate(self, node: Parameters, operands: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        qrec = self._source.qrec(node)
        if isinstance(node, ScaledParameters):
            return node.spelled_out(self._in_float(operands[0]))
        if isinstance(node, CastParameters) and node.dtype.is_integer and self._is_whole(operands[0], node.dtype):
            self._held.setdefault(operands[0], node.dtype)
            return operands[0]
        if isinstance(node, Pool) and not qrec.quantized and _has_channels_last_form(node):
            node = ChannelsLastPool(node, name=node.name)
        in_containers = any(new.dtype is not old.dtype for new, old in zip(operands, qrec.inputs, strict=True))
        if isinstance(node, ThresholdParameters):
            node = node.but(dtype=FLOAT32)
        elif isinstance(node, Arithmetic) and node.dtype and node.dtype.is_integer and not qrec.quantized:
            node = node.but(dtype=None)
        elif not (in_containers and (node.selects or isinstance(node, ChannelsLastPool))):
            return node.apply(*(in_dtype(new, old.dtype) for new, old in zip(operands, qrec.inputs, strict=True)))
        results = node.apply(*(x if port in node.index_ports else self._in_float(x) for port, x in enumerate(operands)))
        self._held.update(
            (new, old.dtype) for new, old in zip(results, qrec.outputs, strict=True) if new.dtype is not old.dtype
        )
        return results

    def _is_whole(self, x: Value, dtype: DType) -> bool:
        """Whether a cast to this type leaves a float's number as it is."""
        if isinstance(x.node, InputParameters):
            return x.dtype is FLOAT32 and integer_type(self._kept.get(x.name, {}).get(DATATYPE, "")) is dtype
        if isinstance(x.node, IntQuantParameters) and (x.node.scale == 1).all() and not x.node.zero_point.any():
            return dtype is DType.integer(x.node.bits, x.node.signed)
        return x in self._held and dtype.min <= self._held[x].min and self._held[x].max <= dtype.max

    def _in_float(self, x: Value) -> Value:
        if not x.dtype.is_integer:
            return x
        held = in_dtype(x, FLOAT32) if x.data is None else constant(x.data, FLOAT32, name=x.name)
        self._held[held] = x.dtype
        return held


def _has_channels_last_form(node: Pool) -> bool:
    pads_fit = all(max(pad) < size for pad, size in zip(node.pads, node.kernel, strict=True))
    known = isinstance(node, MaxPoolParameters | QuantAvgPoolParameters)
    return known and node.layout is Layout.NHWC and node.dilations == (1, 1) and pads_fit
