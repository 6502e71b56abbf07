"""Settings that an operator's attribute could have, with those first that rules most often overlook."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import attrs

from graphrewrite.core.node import Parameters
from graphrewrite.core.types import FLOAT16, FLOAT32, INT32, Layout, Shape
from graphrewrite.core.vocabulary import fields_of
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.window import Window


def attribute_fields(cls: type[Parameters]) -> list["attrs.Attribute[Any]"]:
    """Those that say what it computes. The result's type is left out, since whole graphs are varied in that."""
    return [field for field in fields_of(cls) if not (field.name in ("qtype", "dtype") and field.kw_only)]


def settings_for(cls: type[Parameters], field: "attrs.Attribute[Any]", shape: Shape, now: Any = None) -> Sequence[Any]:
    """For a node whose first operand has this shape, and whose setting may be known. Not all of them will fit."""
    rank, axes = len(shape), tuple(range(len(shape)))
    count = rank - 2 * issubclass(cls, Window)
    if field.name == "pads":
        pads = now or ((0, 0),) * count
        # The first two keep the result's shape, so the rest of the graph still fits.
        lopsided = [tuple((sum(pad), 0) for pad in pads), tuple((0, sum(pad)) for pad in pads)]
        return [*lopsided, tuple((a + 1, b + 1) for a, b in pads), tuple((a, b + 1) for a, b in pads)]
    steps = (1,) * count, (2,) * count, (1,) * (count - 1) + (2,)
    by_name: dict[str, Sequence[Any]] = {
        **dict.fromkeys(("strides", "dilations", "steps", "repeats"), steps),
        **dict.fromkeys(("block", "k", "size"), (2, 3)),
        "kernel": [(2,) * count, (3,) * count],
        "axis": axes[::-1],
        "axes": [axes[-1:], axes[:1], axes[-2:], axes],
        "perm": [axes[:-2] + axes[:-3:-1], axes[1:] + axes[:1], axes[-1:] + axes[:-1], axes[::-1]],
        "starts": [(0,) * rank, (0,) * (rank - 1) + (1,)],
    }
    if now is None:  # In a graph that exists, these can't change alone.
        by_name["shape"] = [shape, (math.prod(shape),), (1, *shape), shape[::-1], (2, *shape)]
        by_name |= {"sizes": [(2, 2), (1, 3), (1, 1, 2), (*shape[:-1], 2)], "layout": [Layout.NCHW]}
        by_name["dtype"] = [FLOAT32, FLOAT16, INT32]
        if cls is ClipParameters:
            by_name["high"] = [0.5, 2.0, -1.0, 0.0, 6.0]
    if get_origin(field.type) is Literal:
        return get_args(field.type)
    by_type: dict[Any, Sequence[Any]] = {bool: [False, True], float: [0.5, 2.0, -1.0, 0.0]}
    return by_name.get(field.name) or by_type.get(field.type, [])
