"""What a file says about itself that has no effect on its results. It waits in `graph.metadata` for the writer.

A description is a protobuf message with only the fields that are kept, in base64, under the name of what it describes.
"""

import base64
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from graphrewrite.core.node import Value
from graphrewrite.importers.onnx.annotations import QONNX_KEYS
from graphrewrite.importers.onnx.tensors import tensor_type

_MODEL_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def descriptions_in(model: ModelProto) -> dict[str, Any]:
    graph = model.graph
    fields = {name: getattr(model, name) for name in _MODEL_FIELDS}
    foreign = [entry for entry in graph.input if not tensor_type(entry.type).static]
    parameters = [
        annotation
        for annotation in graph.quantization_annotation
        if all(entry.key not in QONNX_KEYS for entry in annotation.quant_parameter_tensor_names)
    ]
    return {
        "fields": {name: field for name, field in fields.items() if field and not isinstance(field, bytes)},
        "properties": {str(entry.key): str(entry.value) for entry in model.metadata_props},
        "graph_name": str(graph.name),
        "graph_doc_string": str(graph.doc_string),
        "graph": _text(GraphProto(metadata_props=graph.metadata_props, quantization_annotation=parameters)),
        "input_types": {str(entry.name): _text(entry.type) for entry in foreign},
        "output_types": {entry.name: _text(entry.type) for entry in graph.output},
        "nodes": _comments(graph.node),
        "initializers": _comments(graph.initializer),
        "tensors": {
            str(entry.name): _text(entry)
            for entry in (*graph.value_info, *graph.output, *graph.input)
            if entry.doc_string or entry.metadata_props or _has_denotation(entry)
        },
    }


def described_constant(value: Value) -> str:
    return _text(numpy_helper.from_array(value.array, value.name))


def _comments(entries: Iterable[NodeProto | TensorProto]) -> dict[str, str]:
    """The doc strings and metadata of those that have any. A node with no name goes by its first output."""
    found = {}
    for entry in entries:
        if entry.doc_string or entry.metadata_props:
            comments = type(entry)(doc_string=str(entry.doc_string) or None, metadata_props=entry.metadata_props)
            found[str(entry.name or next(filter(None, getattr(entry, "output", ())), ""))] = _text(comments)
    return found


def _has_denotation(entry: ValueInfoProto) -> bool:
    return bool(entry.type.denotation) or any(dimension.denotation for dimension in entry.type.tensor_type.shape.dim)


def _text(message: Message) -> str:
    return base64.b64encode(message.SerializeToString()).decode()
