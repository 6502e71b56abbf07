"""Checks what a file's metadata holds for the writers, which rely on its types."""

from base64 import b64decode
from typing import Any

from graphrewrite.core.errors import check

_TEXTS = {str: str}
_ONNX = {
    "opset": int,
    "fields": {"model_version": int, str: str},
    **dict.fromkeys(["quantization", "graph", "graph_name", "graph_doc_string"], str),
    **dict.fromkeys(["inputs", "optional_inputs"], (str,)),
    **dict.fromkeys(["properties", "input_types", "output_types", "nodes", "initializers", "tensors"], _TEXTS),
    **dict.fromkeys(["weights", "unused_defaults"], _TEXTS),
}
_TFLITE = {
    "description": str,
    "source": bytes,
    "metadata": {str: bytes},
    "files": {str: bytes},
    "signatures": {str: (_TEXTS,)},
}
_FORM = {"onnx": _ONNX, "qonnx": {str: _TEXTS}, "tflite": _TFLITE}
"""The key `str` stands for any other key, a tuple for a list of its entry, and `bytes` for text in base64."""


def check_metadata(held: Any, form: Any = _FORM, place: str = "metadata") -> None:
    """An entry that the form doesn't know, such as a plugin's, may hold anything."""
    kind = dict if isinstance(form, dict) else list if isinstance(form, tuple) else str if form is bytes else form
    check(isinstance(held, kind), f"it is damaged: its {place} is no {kind.__name__}")
    if kind is dict:
        for key, entry in held.items():
            check_metadata(entry, form.get(key) or form.get(str, object), f"{place}[{key!r}]")
    elif kind is list:
        for entry in held:
            check_metadata(entry, form[0], place)
    elif form is bytes:
        b64decode(held)
