"""A function for each operator, which takes its operands and then its attributes, and gives drafts of its results."""

import inspect
import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphrewrite.core.dimensions import as_length
from graphrewrite.core.errors import check
from graphrewrite.core.foreign import FOREIGN
from graphrewrite.core.infix import as_operands
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import OPERATORS, Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import DType, Layout, TensorType
from graphrewrite.core.vocabulary import fields_of, traits
from graphrewrite.ops.activation import clip, relu
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.movement import concat, pad, reshape, sliced, split
from graphrewrite.ops.window import Window, pads_per_axis, per_axis

Build: TypeAlias = Callable[..., Any]
Like: TypeAlias = Value | TensorType | Sequence[Value | TensorType]

_IRREGULAR = {"MatMul": "matmul", "ArgMax": "argmax", "CumSum": "cumsum", "CumProd": "cumprod", "IsNaN": "is_nan"}
_DEFAULTS = {"layout": Layout.NCHW, "strides": 1, "dilations": 1, "pads": 0, "axis": -1}


def onnx_op(name: str, *operands: Value | None, like: Like = (), **attributes: Any) -> Any:
    """Any ONNX operator, such as "Trilu" or "com.microsoft.BiasGelu". It is written as it is given.

    `like` has the type of its result, or a list of them. Without it, a standard operator's are inferred, and any
    other gives one result like its first operand. `opset` is the version of its domain.
    """
    return _foreign("onnx", name, operands, like, attributes)


def tflite_op(name: str, *operands: Value | None, like: Like = (), **options: Any) -> Any:
    """Any builtin or custom TFLite operator. Its result is like its first operand, unless `like` says otherwise."""
    return _foreign("tflite", name, operands, like, options)


def _foreign(format: str, name: str, operands: Sequence[Any], like: Like, settings: dict[str, Any]) -> Any:
    models = like if isinstance(like, Sequence) else [like]
    types = [model.type if isinstance(model, Value) else model for model in models]
    values = [x if x is None or isinstance(x, Value) else constant(x) for x in operands]
    results = FOREIGN[format].emit(name, values, types, settings)
    return results[0] if len(results) == 1 else results


def relu6(x: Value) -> Value:
    """A clip to between 0 and 6."""
    return clip(x, 0, 6)


def builder_name(kind: str) -> str:
    name = _IRREGULAR.get(kind) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind).lower()
    return f"{name}_" if keyword.iskeyword(name) else name


def operand_names(cls: type[Parameters]) -> list[inspect.Parameter]:
    """Its operands, as the method that checks their shapes names them."""
    parameters = list(inspect.signature(getattr(cls, "result_shape", cls.infer)).parameters.values())[1:]
    return [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]


def builder(cls: type[Parameters]) -> Build:
    """Numbers and arrays become constants, and several results come as a tuple.

    One number serves for each axis of a window, an axis may count from the end, and a type or a layout may be its name.
    """
    formal = operand_names(cls)
    count = None if any(operand.kind is operand.VAR_POSITIONAL for operand in formal) else len(formal)
    fields = fields_of(cls)
    positional = [field.name for field in fields if not field.kw_only]
    defaults = {f.name: _DEFAULTS[f.name] for f in fields if f.name in _DEFAULTS and f.default is attrs.NOTHING}

    def build(*arguments: Any, **attributes: Any) -> Any:
        operands = as_operands(arguments[:count], cls.index_ports)
        extra = arguments[len(operands) :]
        check(len(extra) <= len(positional), f"{build.__name__} can't take {len(arguments)} arguments")
        given = defaults | dict(zip(positional, extra, strict=False)) | attributes
        node = cls(**{name: _setting(cls, name, setting, operands[0]) for name, setting in given.items()})
        results = node.apply(*operands)
        return results[0] if len(results) == 1 else results

    build.__name__ = build.__qualname__ = builder_name(cls.__name__.removesuffix("Parameters"))
    build.__doc__ = cls.__doc__
    names = {field.name for field in fields}
    shown = [
        operand.replace(name=operand.name + "_" * (operand.name in names), annotation=operand.empty)
        for operand in formal
    ]
    for field in fields:
        default = defaults.get(field.name, inspect.Parameter.empty if field.default is attrs.NOTHING else field.default)
        shown.append(inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default))
    vars(build)["__signature__"] = inspect.Signature(shown)
    return build


def _setting(cls: type[Parameters], name: str, setting: Any, x: Value) -> Any:
    if issubclass(cls, Window) and name in ("kernel", "strides", "dilations", "pads"):
        return (pads_per_axis if name == "pads" else per_axis)(setting, x.rank - 2)
    if name == "axis" and setting is not None:
        return normalized(setting, x.rank)
    if name == "axes":
        return tuple(sorted(normalized(int(axis), x.rank) for axis in np.ravel(setting)))
    if isinstance(setting, str) and name in ("dtype", "layout"):
        return DType.of(setting) if name == "dtype" else Layout[setting]
    if name in ("perm", "shape", "repeats", "starts", "sizes", "steps") and setting is not None:
        return tuple(map(as_length, setting))
    return tuple(setting) if isinstance(setting, list) else setting


def exports() -> dict[str, Any]:
    """All that `graphrewrite.ops` offers: builders, then classes and traits. A plugin's operators are among them."""
    layers = {kind: cls for kind, cls in OPERATORS.items() if cls.__module__ != constant.__module__}
    builders = {builder_name(kind): builder(cls) for kind, cls in layers.items() if not issubclass(cls, Nested)}
    written = (clip, concat, constant, onnx_op, pad, relu, relu6, reshape, sliced, split, tflite_op)
    builders |= {function.__name__: function for function in written}
    return builders | {cls.__name__: cls for cls in OPERATORS.values()} | traits()
