"""What the name of an operator stands for in a pattern."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.foreign import is_foreign
from graphrewrite.core.node import OPERATORS, Parameters

_READ_AS = {
    "FullyConnected": "Gemm",
    "Reshape": "Flatten Squeeze Unsqueeze ExpandDims",
    "Conv": "DepthwiseConv",
    "ConvTranspose": "TransposeConv",
    "BatchNorm": "BatchNormalization",
    "LayerNorm": "LayerNormalization",
    "ReduceMean": "GlobalAveragePool Mean",
    "ReduceMax": "GlobalMaxPool",
    "Maximum": "Max",
    "Minimum": "Min",
    "Quantize": "QuantizeLinear",
    "Dequantize": "DequantizeLinear",
    "Sigmoid": "Logistic",
    "Concat": "Concatenation",
    "MatMul": "BatchMatMul",
    "Slice": "StridedSlice",
    "Pad": "PadV2 MirrorPad",
    "Resize": "Upsample ResizeBilinear ResizeNearestNeighbor",
    "Where": "Select SelectV2",
    "Expand": "BroadcastTo",
    "Split": "SplitV",
    "TopK": "TopKV2",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
}
"""For some of our operators, the other names that ONNX and TFLite have for them."""


class Kind(NamedTuple):
    """The nodes of these classes that pass a test."""

    classes: tuple[type[Parameters], ...]
    test: Callable[[Any], object] | None = None
    label: str = ""

    def holds(self, node: Parameters) -> bool:
        return isinstance(node, self.classes) and (self.test is None or bool(self.test(node)))

    def either(self, other: "Kind") -> "Kind":
        test = (lambda node: self.holds(node) or other.holds(node)) if self.test or other.test else None
        return Kind(self.classes + other.classes, test, f"{self.label} or {other.label}")


def fields_of(cls: Any) -> list["attrs.Attribute[Any]"]:
    """The attributes of an operator's class."""
    return [field for field in attrs.fields(cls) if field.name not in ("name", "origin")]


def kind_named(name: str) -> Kind:
    """One of our operators or traits, or a format's, as in `onnx.Trilu`, `com.microsoft.Attention` or `tflite.SUM`."""
    if "." in name:
        return _foreign(name)
    if name == "Layer":
        return Kind((Parameters,), None, name)
    # Only an operator whose module isn't loaded yet makes it load them all.
    if found := OPERATORS.loaded(name) or traits().get(name):
        return Kind((found,), None, name)
    if found := next((cls for cls in _descendants(Parameters) if name in cls.other_kinds), None):
        return Kind((found,), lambda node: node.kind == name, name)
    return _ours(name)


def _descendants(cls: type[Parameters]) -> Iterator[type[Parameters]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def traits() -> dict[str, type[Parameters]]:
    """The base classes of the operators that are loaded."""
    return {cls.__name__: cls for cls in _descendants(Parameters) if not cls.__name__.endswith("Parameters")}


def _plain(name: str) -> str:
    return name.lower().replace("_", "").removesuffix("2d").removesuffix("3d")


def _ours(name: str) -> Kind:
    """The operator that a reader makes of the one with this name."""
    if name in OPERATORS:
        return Kind((OPERATORS[name],), None, name)
    for own, cls in OPERATORS.items():
        if _plain(name) in map(_plain, [own, *_READ_AS.get(own, "").split()]):
            return Kind((cls,), None, own)
        if _plain(name) in map(_plain, cls.other_kinds):
            return Kind((cls,), lambda node: _plain(node.kind) == _plain(name), name)
    if found := next((cls for trait, cls in traits().items() if trait.lower() == name.lower()), None):
        return Kind((found,), None, found.__name__)
    others = [kind for cls in OPERATORS.values() for kind in cls.other_kinds]
    raise RequestError(
        f"{unknown('operator', name, [*OPERATORS, *traits(), *others])} "
        f"(one that is kept as it came is written onnx.{name}, tflite.{name} or DOMAIN.{name})"
    )


def _foreign(name: str) -> Kind:
    prefix, _, op_type = name.rpartition(".")
    format = "tflite" if prefix == "tflite" else "onnx"
    domain = "" if prefix in ("onnx", "ai.onnx", "tflite") else prefix

    def test(node: Any) -> bool:
        return (node.format, node.op_type, getattr(node, "domain", domain)) == (format, op_type, domain)

    kept = Kind((OPERATORS["Opaque"], OPERATORS["Composite"]), test, name)
    with suppress(RequestError):
        return kept if domain else kept.either(_ours(op_type))._replace(label=name)
    return kept


def mismatch(node: Parameters, label: str) -> str:
    """Says that a node is not of the wanted kind, and why not if its name suggests that it is."""
    if node.kind not in [wanted.rpartition(".")[2] for wanted in label.split(" or ")]:
        return f"{node} is not {label}"
    if not is_foreign(node):
        return f"{node} is not in the form that the pattern takes"
    reason = getattr(node, "reason", "")
    return f"{node} is kept as its file has it" + (
        f", since {reason}" if reason else ", under another domain or format"
    )
