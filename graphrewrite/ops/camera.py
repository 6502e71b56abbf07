"""From a camera's frame to a model's input."""

from typing import Literal, TypeAlias

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT32, UINT8, Array, DType, QRec, QType, TensorType
from graphrewrite.ops.conversion import cast, quantize, reinterpret
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import ReshapeParameters, TransposeParameters
from graphrewrite.ops.resize import ResizeParameters

PixelFormat: TypeAlias = Literal["rgb565", "rgb565be", "yuv422", "uyvy", "grey", "rgb", "bgr"]
Colours: TypeAlias = Literal["rgb", "bgr", "grey"]

FORMATS = {
    "rgb565": (2, "RGB565 pixels, the low byte first"),
    "rgb565be": (2, "RGB565 pixels, the high byte first"),
    "yuv422": (2, "pairs of pixels as Y, U, Y, V"),
    "uyvy": (2, "pairs of pixels as U, Y, V, Y"),
    "grey": (1, "grey pixels from 0 to 255"),
    "rgb": (3, "red, green and blue from 0 to 255"),
    "bgr": (3, "blue, green and red from 0 to 255"),
}
"""The bytes of a pixel, and what they are."""
LEVELS = QType.of(UINT8, 1.0, 0)
LUMA = np.array([77, 150, 29])
"""The shares of red, green and blue in grey, in 256ths, after BT.601."""
FROM_YUV = np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]])
"""Red, green and blue in 256ths of Y, U - 128 and V - 128. All have the full range, as in JPEG."""


def rgb_of_565(words: Array) -> Array:
    """Each field's top bits are repeated below it, so that white stays white."""
    red, green, blue = words >> 11, words >> 5 & 63, words & 31
    return np.stack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2], -1)


def _grey(rgb: Array) -> Array:
    return np.asarray((rgb @ LUMA + 128) >> 8)[..., None]


@operator
class CameraImageParameters(Parameters):
    """Decodes, crops and resizes a frame of uint8[1, rows, columns, bytes] to levels from 0 to 255, and looks them up.

    The result has its channels last.
    """

    format: PixelFormat
    crop: tuple[int, ...]
    """The left and top edges, the width and the height."""
    lengths: tuple[int, ...]
    """The result's rows and columns."""
    colours: Colours
    table: Array
    """The result for each level, with a column for each channel."""
    quantization: QType | None = None
    """The table's. It is not called `qtype`, since a writer may drop that to get an operator's float form."""
    bilinear: bool = False

    def infer(self, frame: TensorType) -> TensorType:
        check(self.format in FORMATS and self.colours in ("rgb", "bgr", "grey"), "its pixel format is unknown")
        fits = frame.dtype is UINT8 and frame.rank == 4 and frame.shape[::3] == (1, FORMATS[self.format][0])
        check(fits and len(self.crop) == 4 and len(self.lengths) == 2, f"{frame} is no frame of {self.format}")
        (left, top, width, height), (_, rows, columns, _) = self.crop, frame.shape
        inside = 0 <= left < left + width <= columns and 0 <= top < top + height <= rows
        check(inside, f"the crop {','.join(map(str, self.crop))} is not inside a frame of {columns}x{rows}")
        check(not (self.is_yuv and columns % 2), f"a frame of {self.format} needs an even width, not {columns}")
        check(self.table.shape == (256, 1 if self.colours == "grey" else 3), "its table doesn't fit its colours")
        return TensorType((1, *self.lengths, self.table.shape[1]), DType.of(self.table.dtype.name), self.quantization)

    @property
    def is_yuv(self) -> bool:
        return self.format in ("yuv422", "uyvy")

    def taps(self, axis: int) -> tuple[Array, Array]:
        """For each row (axis 0) or column of the result, the one or two that it reads, and their weights in 256ths."""
        mode: Literal["linear", "nearest"] = "linear" if self.bilinear else "nearest"
        resize = ResizeParameters((self.lengths[axis],), mode, "half_pixel", "round_prefer_ceil")
        places, weights = resize.taps(0, self.crop[3 - axis])
        whole = np.rint(weights * 256).astype(np.int32)
        whole[:, 0] = 256 - whole[:, 1:].sum(1)
        return places + self.crop[1 - axis], whole

    def _decoded(self, pixels: Array) -> Array:
        if self.is_yuv:
            luma, chroma = np.moveaxis(pixels, -1, 0)[:: 1 if self.format == "yuv422" else -1]
            if self.colours == "grey":
                return np.asarray(luma[..., None])
            u, v = (chroma[:, start::2].repeat(2, 1) - 128 for start in (0, 1))
            rgb = np.clip((np.stack([luma, u, v], -1) @ FROM_YUV.T + 128) >> 8, 0, 255)
        elif self.format.startswith("rgb565"):
            rgb = rgb_of_565(pixels @ ([1, 256] if self.format == "rgb565" else [256, 1]))
        else:
            rgb = pixels[..., {"grey": [0, 0, 0], "rgb": [0, 1, 2], "bgr": [2, 1, 0]}[self.format]]
        return _grey(rgb) if self.colours == "grey" else rgb[..., :: -1 if self.colours == "bgr" else 1]

    def encoded(self, rgb: Array) -> Array:
        """The frame that a camera would give for a picture of [rows, columns, 3]."""
        rgb = rgb.astype(np.int32)
        if self.is_yuv:
            yuv = rgb @ np.linalg.inv(FROM_YUV / 256).T
            chroma = (yuv[:, ::2, 1:] + yuv[:, 1::2, 1:]).reshape(rgb.shape[:2]) / 2 + 128
            frame = np.rint(np.stack([yuv[..., 0], chroma][:: 1 if self.format == "yuv422" else -1], -1)).clip(0, 255)
        elif self.format.startswith("rgb565"):
            words = (rgb >> [3, 2, 3]) @ [2048, 32, 1]
            frame = np.stack([words & 255, words >> 8][:: 1 if self.format == "rgb565" else -1], -1)
        else:
            frame = _grey(rgb) if self.format == "grey" else rgb[..., :: -1 if self.format == "bgr" else 1]
        return np.asarray(frame, np.uint8)

    def evaluate(self, qrec: QRec, frame: Array) -> Array:
        (rows, down), (columns, across) = self.taps(0), self.taps(1)
        lines = (self._decoded(frame[0].astype(np.int32))[rows] * down[..., None, None]).sum(1)
        levels = ((lines[:, columns] * across[..., None]).sum(2) + 2**15) >> 16
        return np.asarray(self.table[levels, np.arange(self.table.shape[1])][None])

    def spelled_out(self, frame: Value) -> Value | None:
        """Gathers, if the frame has the result's colours and nothing is blended. TFLite gathers no uint8."""
        if self.format != self.colours or self.bilinear:
            return None
        levels = quantize(reinterpret(frame, LEVELS), QType.of(INT8, 1.0, -128))
        for axis in (0, 1):
            if (places := self.taps(axis)[0].ravel()).tolist() != list(range(frame.shape[1 + axis])):
                levels = GatherParameters(1 + axis)(levels, constant(places, INT32))
        places_in_table = cast(reinterpret(levels, None), INT32) + (128 + 256 * np.arange(self.table.shape[1]))
        return GatherParameters(0)(constant(self.table.T.ravel(), qtype=self.quantization), places_in_table)


def camera_behind(graph: NNGraph, x: Value) -> CameraImageParameters | None:
    """The layer that takes an input as a frame, perhaps after its axes are rearranged."""
    for user in graph.users(x):
        if isinstance(user, ReshapeParameters | TransposeParameters):
            return camera_behind(graph, graph.results(user)[0])
        if isinstance(user, CameraImageParameters):
            return user
    return None
