"""A lowered graph as the planner sees it: tensors, and calls of kernels on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, define, frozen
from numpy.typing import NDArray

from graphrewrite.generators.c.kernel import Kernel, Slot
from graphrewrite.generators.c.plan.memory import Buffer
from graphrewrite.generators.c.source import Constant, Definition
from graphrewrite.generators.c.tiling import Flat, Windowed

_DEFAULT_COST_PER_ELEMENT = 8


@frozen(eq=False)
class Tensor:
    """Elements in row-major order. Reshapes of a value are the same tensor."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: NDArray[Any] | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


class Home(NamedTuple):
    """Where a tensor lives."""

    buffer: Buffer
    offset: int = 0
    pixel_stride: int | None = None
    """The elements from one pixel to the next, if the tensor is some of the channels of a wider one."""
    cursor: Tensor | None = None
    """For a window of a ring buffer: its first element has the bytes to add to the offset, at run time."""


class Ring(NamedTuple):
    """The states that a window of a streamed signal lies in."""

    store: Tensor
    cursor: Tensor


@frozen
class Port:
    """An operand or a result of a call, as an argument of its kernel."""

    tensor: Tensor
    index: int
    written: bool


class Subview(NamedTuple):
    """A call only copies, and `part` is `whole` from the byte `offset` on."""

    part: Tensor
    whole: Tensor
    offset: int
    channels: tuple[int, int] | None = None
    """How many channels the part and the whole have, if the part is not contiguous."""


@define(eq=False, slots=False)
class Call:
    """One layer with its kernel."""

    name: str
    kind: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    kernel: Kernel
    arguments: Sequence[Port | Slot | Constant]
    macs: int = 0
    subviews: Sequence[Subview] = ()
    """The subviews that would make the call needless."""
    variant: Callable[..., Call | None] = lambda **_: None
    """The same layer under other `Layer` flags, if a kernel takes it so."""
    bordered: Callable[[bool], tuple[Call, Call] | None] = lambda widened: None
    """For stripes: a call that puts the input in a border of padding, perhaps widened, and the layer on that."""

    @functools.cached_property
    def ports(self) -> list[Port]:
        return list(dict.fromkeys(argument for argument in self.arguments if isinstance(argument, Port)))

    @property
    def reads(self) -> list[Tensor]:
        """The operands that live in RAM."""
        return [tensor for tensor in self.inputs if tensor.data is None]

    @functools.cached_property
    def in_stripes(self) -> Call:
        return self.variant(striped=True) or self

    @functools.cached_property
    def in_parts(self) -> Call | None:
        """The variant that takes its input in parts."""
        call = self.variant(partial=True) if self.windowed else None
        return call if call and call.windowed and call.windowed.reduces is not None else None

    @property
    def windowed(self) -> Windowed | None:
        return self.kernel.tiling if isinstance(self.kernel.tiling, Windowed) else None

    def require_windowed(self) -> Windowed:
        if self.windowed is None:
            raise ValueError(f"the kernel {self.kernel.function.name} takes a TILE, but its tiling is not Windowed")
        return self.windowed

    @property
    def batches(self) -> int:
        return self.outputs[0].count // self.windowed.output.size if self.windowed else 1

    @property
    def cost(self) -> float:
        if self.kernel.cost is not None:
            return self.kernel.cost
        elements = max(tensor.count for tensor in (*self.reads, *self.outputs))
        return _DEFAULT_COST_PER_ELEMENT * max(elements, self.macs)

    def is_streamed(self, port: Port) -> bool:
        """Whether a piece of the call is given only its own part of this operand or result."""
        tiling = self.kernel.tiling
        if isinstance(tiling, Windowed):
            return port.index == 0 or (not port.written and port.index in tiling.beside)
        if isinstance(tiling, Flat):
            as_large = port.tensor.count == self.outputs[0].count and port.index not in tiling.whole
            return port.written or as_large or port.index in tiling.proportional
        return False

    def packed_weights(self, depth: range | None = None) -> NDArray[Any]:
        """The kernel's records for a range of input channels, by default all. Without weights, there are none."""
        if self.kernel.weights is None:
            return np.zeros((1, 0), np.uint8)
        return self.kernel.weights(depth or range(self.windowed.input.channels if self.windowed else 0))


_MEMMOVE = Definition("memmove", "")


def copy_call(source: Tensor, target: Tensor) -> Call:
    kernel = Kernel(_MEMMOVE, (), cost=target.size)
    arguments = (Port(target, 0, written=True), Port(source, 0, written=False), target.size)
    return Call(target.name, "Copy", [source], [target], kernel, arguments)


@frozen
class State:
    old: Tensor
    new: Tensor
    initial: NDArray[Any]


@frozen
class Program:
    calls: Sequence[Call]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    states: Sequence[State]
    alignment: int
    """Every buffer starts at a multiple of this many bytes."""
    rounds_floats: bool = False
    """Whether it quantizes floats that it has computed, where their last bit can tip a result."""
    rings: Mapping[Tensor, Ring] = Factory(dict)
    outside: Mapping[Tensor, str] = Factory(dict)
    """The tensors in the caller's buffers, each with C for its address."""
    fetched: Sequence[Tensor] = ()
    """The inputs that a call reads from the caller during the run."""
    external_weights: bool = False
    shrunk: bool = False
    """Whether some calls have given up speed for flash."""


Homes = Mapping[Tensor, Home]
