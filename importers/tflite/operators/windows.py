"""What convolutions and pools share: TFLite has them in two dimensions, channels last, padded SAME or VALID."""

import math
from typing import Any

from graphrewrite.core.errors import check
from graphrewrite.core.types import Layout, Shape
from graphrewrite.importers.tflite.layer import OperatorView
from graphrewrite.ops.window import same_pads

SAME, VALID = 0, 1
_MOST_PADDING = 2**20


def window_of(layer: OperatorView, lengths: Shape, kernel: Shape) -> dict[str, Any]:
    """The attributes of a Window that slides over these lengths."""
    check(layer["padding"] in (SAME, VALID), "its padding is neither SAME nor VALID")
    axes = "dhw"[-len(lengths) :]
    strides = tuple(layer[f"stride_{axis}"] for axis in axes)
    dilations = tuple(layer.options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    pads = same_pads(lengths, kernel, strides, dilations) if layer["padding"] == SAME else ((0, 0),) * len(axes)
    padded = math.prod(length + sum(pad) for length, pad in zip(lengths, pads, strict=True))
    check(padded <= 4 * math.prod(lengths) + _MOST_PADDING, f"its padding is past the limit of {_MOST_PADDING} pixels")
    return {"layout": Layout.NHWC, "strides": strides, "dilations": dilations, "pads": pads}
