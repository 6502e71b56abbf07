"""The contract between kernels and the planner.

A kernel is a function from a `Layer` to a `Kernel`: one C function and the arguments to call it with.

    @kernel(ArgMaxParameters)
    def arg_max(layer: Layer[ArgMaxParameters]) -> Kernel:
        (x,), (y,) = layer.inputs, layer.outputs
        require(layer.op.axis == len(x.shape) - 1, "only the last axis is supported")
        return Kernel(ARG_MAX, [x, y, math.prod(y.shape), x.shape[-1]])

Memory: every tensor starts on a multiple of 4 bytes (8 for wider elements), and pieces of it wherever their strides
and granules put them. Scratch, partial sums and constant arrays start on a multiple of `Tuning.alignment`.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from attrs import Factory, frozen
from numpy.typing import NDArray

from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.registry import import_submodules
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.records import Records
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.source import Constant, Definition
from graphrewrite.generators.c.tiling import Flat, Overlap, Rows, Windowed

Op = TypeVar("Op", bound=Parameters, covariant=True)


@frozen(eq=False, kw_only=True)
class Tuning:
    """What a kernel knows about the processor."""

    microkernels: Microkernels = Factory(Microkernels)
    alignment: int = 4
    """Scratch, partial sums and constant arrays start at a multiple of this many bytes. It is at most 16."""
    copy_cost: float = 0.5
    """Estimated cycles to move a byte."""
    flash: Flash = Factory(Flash)
    """By default, it has no wait states."""


@frozen(eq=False)
class Layer(Generic[Op]):
    """One node, as a kernel sees it."""

    op: Op
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    cpu: Tuning
    activation: Parameters | None = None
    """The activation fused behind `op`. Only kernels registered with `fused=True` are given one."""
    tiled: bool = False
    """Whether the planner wants to split columns and channels too, as it does for a scratchpad."""
    partial: bool = False
    """Whether the planner wants to feed the input in parts. A kernel that can sets `Windowed.reduces`."""
    striped: bool = False
    """Whether the kernel will be called for as little as a row at a time, so that code for leftover pixels pays."""
    stripe_rows: int = 0
    """The rows that most calls of a `striped` kernel have, once that is known. It must be right on any number."""
    widened: bool = False
    """Whether the padded rows between a border and its convolution hold int16. See `Kernel.widened`."""
    shared: bool = False
    """Whether other layers have the same weights, which a kernel with a `layout` then keeps in an array apart."""
    spare_ram: int = 0
    """The bytes of scratch that the kernel may take in all, if more makes it faster. See `Kernel.can_spend`."""
    spare_flash: bool = False
    """Whether the kernel may store more than the weights need, if that makes it faster."""
    small_code: bool = False
    """Whether flash is so short that the kernel should have little code, even if that is slower."""
    codebook: bool = False
    """Whether weights with few distinct values should be stored as indices, and decoded as they are needed."""
    lean: bool = False
    """Whether spare RAM must buy no kernel whose weights are larger, since the flash may have no room for them."""
    tied: Kernel | None = None
    """Another layer's kernel, whose packed weights hold the same numbers as this layer's first operand."""

    @property
    def qrec(self) -> QRec:
        """The types of its operands and results, which an operator's methods take."""
        return qrec_of(self.inputs, self.outputs)


class Slot(enum.Enum):
    """An argument that the planner supplies."""

    TILE = enum.auto()
    """`const tile_t *`, for a `Windowed` kernel."""
    COUNT = enum.auto()
    """`int32_t`, the number of elements, for a `Flat` kernel."""
    WEIGHTS = enum.auto()
    """A `const` pointer, of the array's type, to the record of `Kernel.weights` for the tile's first channel."""
    SCRATCH = enum.auto()
    """`void *`, to `Kernel.scratch` bytes that are this call's alone."""
    SUMS = enum.auto()
    """`void *`, to an accumulator per output of the tile (channels rounded up to the granule), in any order.

    It is `NULL` unless the kernel has `Windowed.reduces`.
    """
    FIRST_ROW = enum.auto()
    ROW_COUNT = enum.auto()
    """Both `int32_t`, for a kernel with `rows`."""


TILE, COUNT, WEIGHTS, SCRATCH, SUMS, FIRST_ROW, ROW_COUNT = Slot

Argument: TypeAlias = "Value | Slot | Constant"
"""A `Value` of the layer is a pointer to its elements, `const` for an operand. Constant operands are stored only
if they are passed."""


class Passes(NamedTuple):
    """A kernel reads all of its `WEIGHTS` once for each block of output pixels."""

    pixels: int
    """Of a whole block."""
    wait: float
    """The cycles that each pass waits for flash. `Kernel.cost` counts them, and weights in RAM would save them."""


@frozen(eq=False)
class Kernel:
    """How to compute one layer. Only `function` and `arguments` are needed; the rest saves RAM or time."""

    function: Definition
    arguments: Sequence[Argument]
    scratch: int = 0
    """The bytes of scratch that it needs, for any tile."""
    weights: Callable[[range], NDArray[Any]] | None = None
    """Packs the weights for a range of input channels (all of them, unless `Windowed.reduces` is `CHANNELS`).

    The result has one row, or record, per `Windowed.channel_granule` output channels, with all that they need:
    bias, weights, multipliers. Records are what DMA moves. An `int32` array may also be read as bytes.
    """
    layout: Records | None = None
    """How `weights` are packed, if they are the layer's second operand and others may share them."""
    tiling: Flat | Windowed | None = None
    rows: Rows | None = None
    """For a kernel with no `tiling` that can still run in stripes."""
    overlap: Overlap | None = None
    """None keeps the results apart from the operands."""
    overread: int = 0
    """How many bytes past the end of an operand the kernel may load and ignore."""
    cost: float | None = None
    """Estimated cycles for the whole layer. By default, a few for each element."""
    call_cost: float = 50
    """Estimated cycles that each further call adds when the layer is cut into rows."""
    passes: Passes | None = None
    widened: bool = False
    """Whether it heeds `Layer.widened`. If not, it is not used for such a layer."""
    can_spend: bool = False
    """Whether `Layer.spare_ram` may make it faster, so that the planner should ask again."""
    can_fail: bool = False
    """Whether the function returns an `int` that is not 0 for invalid operands. It must then have no `tiling`."""
    method: Literal["", "steps", "thresholds"] = ""
    """How an elementwise kernel works, for a target that prices it anew: step by step, or by thresholds."""


Builder = TypeVar("Builder", bound=Callable[[Layer[Any]], Kernel])


@frozen
class _Entry:
    build: Callable[[Layer[Any]], Kernel]
    fused: bool
    merges: bool
    priority: int
    takes: Callable[[Any, QRec], bool]


class KernelTable:
    """Kernels by operator class. A target has one of its own, and all targets share the portable one."""

    def __init__(self) -> None:
        self._entries: dict[type, list[_Entry]] = {}

    def add(
        self,
        *operators: type,
        fused: bool = False,
        merges: bool = False,
        priority: int = 0,
        takes: Callable[[Any, QRec], bool] = lambda op, qrec: True,
    ) -> Callable[[Builder], Builder]:
        """A decorator that adds a kernel for operator classes and their subclasses.

        The first that doesn't decline gets the layer: higher `priority` first, then the one added for the nearer
        class. A positive `priority` marks a shortcut for special cases, whose reasons users see only if it has no
        fallback. With `fused`, the kernel promises to apply `Layer.activation` or decline. A target's kernel
        that takes a layer only without its clip, or without the residual add after it, still gets it, and those run
        apart. `takes` tells the lowering rules which types it has, so that they can decompose the rest. They
        merge none of the layers that a target's kernel takes into a loop with others, unless it says `merges`.
        """

        def register(build: Builder) -> Builder:
            for operator in operators:
                self._entries.setdefault(operator, []).append(_Entry(build, fused, merges, priority, takes))
            return build

        return register

    def takes(self, op: Parameters, qrec: QRec) -> bool:
        """Whether it has a kernel for the operator on these types. That may still decline."""
        return any(entry.takes(op, qrec) for entry in self._candidates(op))

    def keeps_apart(self, op: Parameters, qrec: QRec) -> bool:
        """Whether it has a kernel that wants the layer by itself."""
        return any(not entry.merges and entry.takes(op, qrec) for entry in self._candidates(op))

    def select(self, layer: Layer[Parameters]) -> Kernel:
        """The kernel for `layer`. Raises `Declined` with the candidates' reasons if there is none."""
        reasons: list[str] = []
        shortcuts: list[str] = []
        for entry in sorted(self._candidates(layer.op), key=lambda entry: -entry.priority):
            try:
                if entry.fused or layer.activation is None:
                    return entry.build(layer)
            except Declined as declined:
                (shortcuts if entry.priority > 0 else reasons).append(str(declined))
        raise Declined("; ".join(dict.fromkeys(reasons or shortcuts)) or "there is no C kernel for it")

    def offer(self, layer: Layer[Parameters]) -> Kernel | None:
        """The same, for a table that has another behind it."""
        try:
            return self.select(layer)
        except Declined:
            return None

    def _candidates(self, op: Parameters) -> list[_Entry]:
        return [entry for base in type(op).__mro__ for entry in self._entries.get(base, ())]


_PORTABLE = KernelTable()
kernel = _PORTABLE.add


@functools.cache
def portable_kernels() -> KernelTable:
    """The built-in kernels in plain C, and those of plugins."""
    import_submodules("graphrewrite.generators.c.kernels")
    return _PORTABLE
