"""Lets a kernel that computes on real numbers take half floats and quantized tensors too, an element at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, FLOAT64, Array
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.kernels.general.scalars import converted, loaded, nearest_step, number, plus, storable
from graphrewrite.generators.c.source import c_type


class Reals:
    """Reads and writes a layer's tensors, by the names of their pointers."""

    def __init__(self, layer: Layer[Any], tensors: Mapping[str, Value]) -> None:
        wide = any(x.dtype is FLOAT64 or (x.dtype.is_integer and not x.qtype) for x in layer.outputs)
        self.dtype = FLOAT64 if wide else FLOAT32
        self.type = c_type(self.dtype.numpy)
        self.f = "" if wide else "f"
        """The suffix of <math.h>'s functions."""
        self.tensors: dict[str, Value | Array] = {}
        for name, x in tensors.items():
            per_axis = x.per_channel
            require(not per_axis or x.data is not None, "a tensor that varies can't have a scale for each channel")
            self.tensors[name] = x.type.real(x.array) if per_axis else x

    def number(self, value: float) -> str:
        return number(self.dtype.numpy.type(value))

    def read(self, name: str, index: str) -> str:
        x, element = self.tensors[name], f"{name}[{index}]"
        if isinstance(x, np.ndarray):
            return element
        if x.qtype:
            return f"((float){plus(element, -x.qtype.zero_point)} * {number(x.qtype.scale)})"
        return converted(loaded(element, x.dtype), x.dtype, self.dtype)

    def write(self, name: str, index: str, real: str) -> str:
        y = self.tensors[name]
        if isinstance(y, Value):
            qtype = y.qtype
            if qtype:
                real = nearest_step(real, qtype, number(qtype.scale), number(qtype.zero_point))
            real = storable(real if qtype else converted(real, self.dtype, y.dtype), y.dtype)
        return f"{name}[{index}] = {real};"
