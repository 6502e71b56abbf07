"""The table of handlers, each of which writes an operator as one line, or as drafts of operators that have one."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Shape
from graphrewrite.importers.nnir.node import padded
from graphrewrite.importers.nnir.text import RANK, Setting
from graphrewrite.matchers.building import reshaped


class Line(NamedTuple):
    op_type: str
    inputs: Sequence[Value]
    attributes: Mapping[str, Setting]
    verbatim: bool = False
    """Its constants are weights, which keep their ranks rather than being padded to broadcast."""


Written: TypeAlias = Line | Value | Sequence[Value] | None


@functools.singledispatch
def write(node: Parameters, result: Value, *operands: Value) -> Written:
    return None


def stored_shape(shape: Shape) -> Shape:
    """MIVisionX's tensors have four axes: a lower rank gets trailing ones, and a higher one merges its last axes."""
    return padded(shape) if len(shape) <= RANK else (*shape[: RANK - 1], math.prod(shape[RANK - 1 :]))


def around(x: Value, axis: int) -> Value:
    """x with three axes: all before this one, this one, and all after it."""
    return reshaped(x, [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])])
