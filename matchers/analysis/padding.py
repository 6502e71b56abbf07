"""What rules need to know about a window's padding."""

from graphrewrite.core.matcher import require
from graphrewrite.ops.movement import PadParameters, Pads
from graphrewrite.ops.pooling import Pool
from graphrewrite.ops.window import Window

CHANNEL_BLOCK = 16
"""ONNX Runtime rounds a convolution's channels up to a multiple of this, with AVX-512."""


def joined_pads(border: PadParameters, window: Window) -> Pads:
    """The window's padding with the border added."""
    require(border.mode == "constant", f"the border is of mode {border.mode}")
    spatial = window.layout.spatial_axes(len(border.pads))
    others = [sides for axis, sides in enumerate(border.pads) if axis not in spatial]
    require(not any(map(any, others)), "it pads the batch or the channels")
    pairs = zip((border.pads[axis] for axis in spatial), window.pads, strict=True)
    return tuple((outer[0] + own[0], outer[1] + own[1]) for outer, own in pairs)


def check_windows_hold_data(layer: Pool) -> None:
    require(layer.windows_hold_data, "a window might hold nothing but padding")
