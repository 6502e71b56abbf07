"""Puts back what the source file said about the model, and about the nodes and tensors that are still in it."""

import base64
from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.types import TensorType
from graphrewrite.generators.onnx.emitter import Tensor
from graphrewrite.importers.onnx.tensors import DTYPES, decode

Proto = TypeVar("Proto", GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto)
_DAMAGED = "the ONNX metadata that it holds is damaged"


def parsed(kind: type[Proto], text: str) -> Proto:
    """The text may come from a damaged .grw file."""
    try:
        message: Proto = kind.FromString(base64.b64decode(text))
    except (DecodeError, ValueError) as error:
        raise ModelError(_DAMAGED) from error
    return message


def header(kept: Mapping[str, Any], name: str) -> ModelProto:
    graph = GraphProto(name=kept.get("graph_name") or name, doc_string=kept.get("graph_doc_string") or None)
    try:
        model = ModelProto(graph=graph, **kept.get("fields", {"producer_name": "graphrewrite"}))
    except (TypeError, ValueError) as error:
        raise ModelError(_DAMAGED) from error
    helper.set_model_props(model, kept.get("properties", {}))
    return model


def unused_defaults(kept: Mapping[str, Any]) -> dict[str, Tensor]:
    """The inputs with default values that no layer reads."""
    found = {}
    for name, text in kept.get("unused_defaults", {}).items():
        proto = parsed(TensorProto, text)
        check(proto.data_type in DTYPES, _DAMAGED)
        data = decode(proto, None)
        found[name] = Tensor(TensorType(data.shape, DTYPES[proto.data_type]), name, data, overridable=True)
    return found


def describe(graph: GraphProto, kept: Mapping[str, Any], tensor_names: set[str]) -> None:
    """For a graph that has all of its nodes. `tensor_names` include those of its initializers."""
    source = parsed(GraphProto, kept.get("graph", ""))
    graph.metadata_props.extend(source.metadata_props)
    for annotation in source.quantization_annotation:
        if {annotation.tensor_name, *(e.value for e in annotation.quant_parameter_tensor_names)} <= tensor_names:
            graph.quantization_annotation.append(annotation)
    nodes, tensors, output_types = (kept.get(key, {}) for key in ("nodes", "tensors", "output_types"))
    for node in graph.node if nodes else ():
        if node.name in nodes and not node.metadata_props:
            node.MergeFrom(parsed(NodeProto, nodes[node.name]))
    for output in graph.output:
        if output.name in output_types:
            _complete(output.type, parsed(TypeProto, output_types[output.name]))
    for entry in (*graph.input, *graph.output, *graph.value_info) if tensors else ():
        if entry.name in tensors:
            _annotate(entry, parsed(ValueInfoProto, tensors[entry.name]))


def _complete(known: TypeProto, declared: TypeProto) -> None:
    """Fills in what isn't known about an output behind an unknown operator with what the source declared."""
    if not known.WhichOneof("value"):
        known.CopyFrom(declared)
    elif known.HasField("tensor_type") and declared.tensor_type.HasField("shape"):
        ours, theirs = known.tensor_type, declared.tensor_type
        if not ours.HasField("shape"):
            ours.shape.CopyFrom(theirs.shape)
        elif len(ours.shape.dim) == len(theirs.shape.dim):
            for dimension, stated in zip(ours.shape.dim, theirs.shape.dim, strict=True):
                if not dimension.HasField("dim_value"):
                    dimension.CopyFrom(stated)


def _annotate(entry: ValueInfoProto, source: ValueInfoProto) -> None:
    entry.MergeFrom(ValueInfoProto(doc_string=source.doc_string or None, metadata_props=source.metadata_props))
    if source.type.denotation:
        entry.type.denotation = source.type.denotation
    ours, theirs = entry.type.tensor_type.shape.dim, source.type.tensor_type.shape.dim
    pairs = list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else []
    # A transform may change the batch size, but other lengths change only if the axes have moved.
    if all(stated.dim_value in (0, dimension.dim_value) for dimension, stated in pairs[1:]):
        for dimension, stated in pairs:
            if stated.denotation:
                dimension.denotation = stated.denotation
