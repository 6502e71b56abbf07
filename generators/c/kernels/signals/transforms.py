"""Fast Fourier transforms: a function for each pass, with its strides as constants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.core.types import FLOAT32, Array, QRec
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.kernel import FIRST_ROW, ROW_COUNT, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.matrices import Workspace
from graphrewrite.generators.c.kernels.general.routine import function
from graphrewrite.generators.c.kernels.general.tables_in_ram import may_copy_tables, table_bytes
from graphrewrite.generators.c.kernels.signals.terms import FractionListing, Listing
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.c.tiling import Rows
from graphrewrite.ops.butterflies import BACKWARD, FORWARD, Complex, Pass
from graphrewrite.ops.fourier import Framed, InverseRealFFTParameters, RealFFTParameters, fft_macs, is_fast
from graphrewrite.ops.micro_signals import FixedFFTParameters

SOURCES = Sources(__file__)
SOURCES.environment.globals.update(Complex=Complex)
_UNFUSED = Definition("UNFUSED", SOURCES.render("unfused.h.j2"))
_CYCLES_PER_MAC = 5
_LARGEST_FUSED_RADIX = 4
"""The code of two larger butterflies and their splits would not fit in a flash cache of 1 KB."""


@frozen(eq=False)
class Transform:
    """The statements that transform the frame at `x` to the one at `y`, and what they need."""

    statements: str
    arrays: list[str]
    """The declarations of two buffers in scratch. `spare` is free once the last step has begun."""
    offered: dict[str, Any]
    functions: list[Definition]
    cost: float

    def followed_by(self, step: Definition, arguments: Sequence[str], tables: dict[str, Array]) -> "Transform":
        statements = f"{self.statements}\n{step.name}({', '.join([*arguments, *tables])});"
        return Transform(statements, self.arrays, self.offered | tables, [*self.functions, step], self.cost)


class _Steps:
    """Chains functions that each read one buffer and write the other."""

    def __init__(self, numbers: Listing, length: int, sign: int) -> None:
        self.numbers, self.length, self.sign = numbers, length, sign
        self.points = length if length % 2 else length // 2
        self.passes = list(numbers.passes(self.points))
        self._calls: list[tuple[Definition, list[str]]] = []
        self._twiddles: list[Array] = []

    def add(
        self,
        macro: str,
        twiddles: Array | None = None,
        window: Array | None = None,
        *,
        source: str = "",
        needs: Sequence[Definition] = (),
        **values: Any,
    ) -> None:
        """`source` is the type of what it reads, where that is not the numbers' own."""
        element = self.numbers.element
        parameters, tables = [f"const {source or element} *restrict x", f"{element} *restrict y"], []
        if twiddles is not None and twiddles.size:
            parameters.append(f"const {element} *restrict w")
            tables.append(f"twiddles + {sum(table.size for table in self._twiddles)}")
            self._twiddles.append(twiddles.ravel())
        if window is not None:
            parameters.append(f"const {element} *restrict window")
            tables.append("window")
        sizes = {"length": self.length, "points": self.points, "sign": self.sign, "windowed": window is not None}
        self.numbers.variables = 0
        body = SOURCES.render(f"fft_{macro}.c.j2", numbers=self.numbers, **sizes, **values)
        if self.numbers.dtype is FLOAT32:
            step = function(f"fft_{macro}", parameters, body, [_UNFUSED, *needs], "NOINLINE UNFUSED void")
        else:
            step = function(f"fft_{macro}", parameters, body, needs, "NOINLINE void")
        self._calls.append((step, tables))

    def add_passes(
        self, passes: Sequence[Pass], window: Array | None = None, weight: float = 1, source: str = ""
    ) -> None:
        """The first pass weights what it reads."""
        for step in passes:
            rotates = step.groups > 1 or self.numbers.rotates_first_pass
            twiddles = self.numbers.twiddles(step, self.sign) if rotates else None
            self.add("pass", twiddles, window, source=source, step=step, rotates=rotates, weight=weight)
            window, weight, source = None, 1, ""

    def add_last_pass_with_split(self, step: Pass, **result: Any) -> None:
        radix, groups, _ = step
        twiddles, low = self.numbers.twiddles(step, FORWARD), np.arange(1, groups // 2 + 1)
        splits = self.numbers.split_twiddles(self.points, FORWARD, np.arange(self.points).reshape(radix, groups).T)
        each = np.concatenate([twiddles[low], twiddles[groups - low], splits[low]], 1)
        self.add("last_pass", np.append(splits[0, 1 : radix // 2 + 1], each), step=step, **result)

    def finished(self, workspace: Workspace, window: Array | None, x: str, y: str) -> Transform:
        # A spectrum has room for the points of an even length, and the step that writes it reads `work`.
        between = [y if y == "y" and self.length % 2 == 0 else "spare", "work"] * len(self._calls)
        buffers = [x, *between[len(between) - len(self._calls) + 1 :], y]
        calls = (
            f"{step.name}({', '.join([source, target, *tables])});"
            for (step, tables), source, target in zip(self._calls, buffers, buffers[1:], strict=False)
        )
        statements = "\n".join(calls)
        names = [name for name in ("work", "spare") if name in statements]
        arrays = [workspace.array(name, self.numbers.dtype.numpy, 2 * self.points + 2) for name in names]
        offered = {"twiddles": np.concatenate(self._twiddles or [np.zeros(0)]), "window": window}
        functions = [step for step, _ in self._calls]
        return Transform(statements, arrays, offered, functions, _CYCLES_PER_MAC * fft_macs(self.length))


def forward(
    numbers: Listing, workspace: Workspace, length: int, window: Array, sample: np.dtype[Any], y: str, **result: Any
) -> Transform:
    """The transform of the samples at `frame`. `result` may have a `level`: a function stored in place of each bin."""
    steps, source = _Steps(numbers, length, FORWARD), c_type(sample)
    if numbers.dtype is FLOAT32:
        window = np.asarray(window * (1 if length % 2 else 0.5), np.float32)
    uniform = numbers.dtype.numpy == sample and (window == window[0]).all()
    table, weight = (None, window[0]) if uniform else (window, 1)
    result, (*passes, last) = {"level": None} | result, steps.passes
    # Only an FPU has the registers for two butterflies.
    fused = numbers.dtype is FLOAT32 and length % 2 == 0 and bool(passes) and last.radix <= _LARGEST_FUSED_RADIX
    passes += [last] * (not fused)
    if length % 2 or window.size < length:
        steps.add("frame", window=table, source=source, size=window.size, weight=weight)
        steps.add_passes(passes)
    else:
        table = None if table is None else table.reshape(passes[0].radix, -1, 2).swapaxes(0, 1).ravel()
        steps.add_passes(passes, table, weight, source)
    if fused:
        steps.add_last_pass_with_split(last, **result)
    else:
        steps.add("split", None if length % 2 else numbers.split_twiddles(steps.points, FORWARD), **result)
    return steps.finished(workspace, table, "frame", y)


def _backward(numbers: Listing, workspace: Workspace, length: int) -> Transform:
    steps = _Steps(numbers, length, BACKWARD)
    steps.add("join", None if length % 2 else numbers.split_twiddles(steps.points, BACKWARD))
    steps.add_passes(steps.passes, weight=1 / length if numbers.dtype is FLOAT32 else 1)
    if length % 2:
        steps.add("real_parts")
    return steps.finished(workspace, None, "frame", "y")


def over_frames(layer: Layer[Any], workspace: Workspace, transform: Transform, frames: int, hop: int) -> Kernel:
    """The kernel that transforms so many `frames` of each of the operand's signals."""
    (x,), (y,) = layer.inputs, layer.outputs
    op = layer.op if isinstance(layer.op, Framed) else None
    signals, edge = (
        x.shape[0] if op else 1,
        op and any(op.margins) and workspace.array("edge", x.dtype.numpy, op.window.size),
    )
    sizes = {"signals": signals, "frames": frames, "hop": hop, "samples": x.size // signals}
    rows, before = None, 0
    if op and layer.tiled and signals == 1 < frames:
        # A frame at the end may mirror samples from before its start.
        before = op.margins[0] + op.margins[1] * op.reflects
        starts = np.arange(frames) * hop
        stops = np.maximum(starts - op.margins[0] + op.window.size, op.margins[0] + 1)
        rows = Rows(frames, x.size, (starts - before).clip(0, x.size).tolist(), stops.clip(0, x.size).tolist())
    body = SOURCES.render(
        "frames.c.j2",
        in_rows=rows is not None,
        before=before,
        transform=transform,
        op=op,
        edge=edge,
        sample=c_type(x.dtype.numpy),
        results=y.size // signals // frames,
        **sizes,
    )
    offered = {"x": x, "y": y, "first_frame": FIRST_ROW, "frame_count": ROW_COUNT, **transform.offered}
    framed = workspace.kernel(layer, body, offered, signals * frames * transform.cost, transform.functions)
    if rows:
        return evolve(framed, rows=rows)
    return may_copy_tables(layer, framed, signals * frames * layer.cpu.flash.rereading(table_bytes(framed)))


def has_float_kernel(op: Framed | InverseRealFFTParameters, qrec: QRec) -> bool:
    return is_fast(op.length) and qrec.inputs[0].dtype is qrec.output.dtype is FLOAT32


@kernel(RealFFTParameters, takes=has_float_kernel)
def real_fft(layer: Layer[RealFFTParameters]) -> Kernel:
    op, (x,), (y,), workspace = layer.op, layer.inputs, layer.outputs, Workspace()
    require(is_fast(op.length) and x.dtype is y.dtype is FLOAT32, "it has no FFT of this length and type")
    transform = forward(Listing(), workspace, op.length, op.window, FLOAT32.numpy, "y")
    return over_frames(layer, workspace, transform, y.shape[1], op.hop)


@kernel(InverseRealFFTParameters, takes=has_float_kernel)
def inverse_real_fft(layer: Layer[InverseRealFFTParameters]) -> Kernel:
    op, (x,), (y,), workspace = layer.op, layer.inputs, layer.outputs, Workspace()
    require(is_fast(op.length) and x.dtype is y.dtype is FLOAT32, "it has no FFT of this length and type")
    transform = _backward(Listing(), workspace, op.length)
    return over_frames(layer, workspace, transform, y.size // op.length, math.prod(x.shape[-2:]))


@kernel(FixedFFTParameters)
def fixed_fft(layer: Layer[FixedFFTParameters]) -> Kernel:
    op, (x,), workspace = layer.op, layer.inputs, Workspace()
    numbers, size = FractionListing(x.dtype), x.shape[-1]
    if op.inverse:
        transform = _backward(numbers, workspace, op.length)
    else:
        transform = forward(numbers, workspace, op.length, np.ones(size), x.dtype.numpy, "y")
    return over_frames(layer, workspace, transform, x.size // size, size)
