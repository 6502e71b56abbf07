"""A camera's frame to a model's input, in one pass that can run a few rows at a time."""

import numpy as np

from graphrewrite.generators.c.kernel import FIRST_ROW, ROW_COUNT, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.bilinear import neighbours
from graphrewrite.generators.c.kernels.general.loops import narrowest
from graphrewrite.generators.c.kernels.general.routine import SOURCES, Offer, routine
from graphrewrite.generators.c.tiling import Rows
from graphrewrite.ops.camera import FROM_YUV, LUMA, CameraImageParameters, rgb_of_565


@kernel(CameraImageParameters)
def camera_image(layer: Layer[CameraImageParameters]) -> Kernel:
    op, (frame,), (y,) = layer.op, layer.inputs, layer.outputs
    (rows, down), (columns, across), (_, height, width, pixel_bytes) = op.taps(0), op.taps(1), frame.shape
    order = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "grey": [0]}[op.colours]
    tables = list(op.table.T)
    if op.format.startswith("rgb565") and op.colours != "grey" and not op.bilinear:
        # A field is its own index, so it needs no widening to 8 bits.
        fields = [np.arange(32) << 11, np.arange(64) << 5, np.arange(32)]
        tables = [table[rgb_of_565(fields[colour])[:, colour]] for table, colour in zip(tables, order, strict=True)]
    left, share = neighbours(columns, across, width) if op.bilinear else (columns, across)
    # A pair of levels has the left one in its low half, but for pixels that are loaded with the high byte first.
    low, high = (share, 256 - share) if op.format == "rgb565be" and op.colours != "grey" else (256 - share, share)
    offered: dict[str, Offer] = {
        "frame": frame,
        "y": y,
        "rows": narrowest(rows),
        "down": down[:, -1].astype(np.uint16),
        "columns": narrowest(left * pixel_bytes),
        "across": (low << 16 | high).astype(np.uint32),
        # The grey of an RGB565 pixel is a sum of what each of its bytes adds.
        "grey_of_high": (rgb_of_565(np.arange(256) << 8) @ LUMA + 128).astype(np.uint16),
        "grey_of_low": (rgb_of_565(np.arange(256)) @ LUMA).astype(np.uint16),
        **{f"table{channel}": np.ascontiguousarray(table) for channel, table in enumerate(tables)},
        "first_row": FIRST_ROW,
        "row_count": ROW_COUNT,
    }
    sizes = {"row_bytes": width * pixel_bytes, "right": pixel_bytes * (width > 1)}
    body = SOURCES.render("camera.c.j2", op=op, order=order, luma=LUMA.tolist(), yuv=FROM_YUV.tolist(), **sizes)
    reach = Rows(len(rows), height, [0, *rows[1:, 0].tolist()], (rows[:, -1] + 1).tolist()) if len(rows) > 1 else None
    if reach is None:
        body = f"const int32_t first_row = 0, row_count = 1;\n{body}"
        del offered["first_row"], offered["row_count"]
    return routine(layer, body, offered, rows=reach, cost=y.size * (25 if op.bilinear else 8))
