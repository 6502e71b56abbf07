"""Where a window lies in its input."""

from typing import Any

from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.core.types import Layout, Shape
from graphrewrite.generators.c.kernel import Layer
from graphrewrite.generators.c.tiling import Axis, Box, Reach, Windowed
from graphrewrite.ops.window import Window

_TURNING = (
    ("rows", "columns"),
    ("in_rows", "in_columns"),
    ("pad_top", "pad_left"),
    *((f"{tensor}_row_stride", f"{tensor}_pixel_stride") for tensor in ("in", "out", "beside")),
)


@frozen
class Slide:
    """A window's way along one axis."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    """How many positions of padding lie before the first input."""

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> bool:
        return self.padding > 0 or (self.outputs - 1) * self.stride + self.extent > self.inputs

    @property
    def share_inside(self) -> float:
        """The share of the windows that have no padding."""
        first, last = -(-self.padding // self.stride), (self.inputs + self.padding - self.extent) // self.stride
        return max(min(last + 1, self.outputs) - first, 0) / self.outputs

    @property
    def reach(self) -> Reach:
        return Reach(self.extent, self.stride, self.padding)


@frozen
class Geometry:
    rows: Slide
    columns: Slide
    in_channels: int
    channels: int
    tiled: bool
    """Whether columns, channels and strides are known only at run time."""
    turned: bool = False
    """Whether `rows` and `columns` have changed places. `tiling` is in the tensors' own terms either way."""
    sliced: bool = False
    """Whether a call may be for some of the channels, even if it is not `tiled`."""

    @staticmethod
    def of_window(layer: Layer[Window], kernel: Shape) -> "Geometry":
        op, x, y = layer.op, layer.inputs[0].shape, layer.outputs[0].shape
        require(op.layout is Layout.NHWC and len(kernel) == 2, "only 2-D windows with channels last are supported")
        before = [pad for pad, _ in op.pads]
        rows, columns = map(Slide, x[1:3], y[1:3], kernel, op.strides, op.dilations, before)
        return Geometry(rows, columns, x[3], y[3], layer.tiled)

    @property
    def padded(self) -> bool:
        return self.rows.padded or self.columns.padded

    @property
    def pixels(self) -> int:
        return self.rows.outputs * self.columns.outputs

    @property
    def flat(self) -> bool:
        """Whether the first window of each row takes up where the last of the row before left off."""
        continues = self.columns.outputs * self.columns.stride == self.rows.stride * self.columns.inputs
        return self.turned or (continues and not (self.padded or self.tiled))

    @property
    def upright(self) -> bool:
        """Whether the image has one column, down which the windows run."""
        columns = self.columns
        return columns.inputs == columns.outputs == columns.taps == 1 < self.rows.taps and not columns.padded

    def lying_down(self) -> "Geometry":
        """An upright image as one of one row, in which each window is consecutive. Any other as it is."""
        return evolve(self, rows=self.columns, columns=self.rows, turned=True) if self.upright else self

    @property
    def varying(self) -> list[str]:
        """The fields of `tile_t` that differ from call to call."""
        if self.tiled:
            return list(self.tiling(beside=(1,)).tile().fields)
        return ["rows", "in_rows", "pad_top", *["channels"] * self.sliced]

    @property
    def tile(self) -> dict[str, str]:
        """The fields of `tile_t` for templates: a number where it is known, and else the C that reads it."""
        known, varying = self.tiling(beside=(1,)).tile().fields, self.varying
        fields = {name: f"tile->{name}" if name in varying else str(value) for name, value in known.items()}
        for first, second in _TURNING if self.turned else ():
            fields[first], fields[second] = fields[second], fields[first]
        return fields

    def tiling(self, **details: Any) -> Windowed:
        rows, columns = (self.columns, self.rows) if self.turned else (self.rows, self.columns)
        whole = Windowed(
            Box(rows.inputs, columns.inputs, self.in_channels),
            Box(rows.outputs, columns.outputs, self.channels),
            rows.reach,
            columns.reach,
            splits=frozenset(Axis) if self.tiled else frozenset({Axis.ROWS}),
        )
        return evolve(whole, **details)
