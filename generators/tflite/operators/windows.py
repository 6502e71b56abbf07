"""What convolutions and pools share: TFLite has them in two dimensions, channels last, padded SAME or VALID."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import Layout, Shape, TensorType
from graphrewrite.importers.tflite.operators.windows import SAME, VALID
from graphrewrite.ops.movement import reshape, transpose, unsqueezed
from graphrewrite.ops.window import Window, same_pads


def window_options(node: Window, lengths: Shape, kernel: Shape, places: Shape) -> dict[str, int] | None:
    """The options that put the window in the same places, unless its padding is neither SAME nor VALID."""
    for padding, pads in ((VALID, ((0, 0), (0, 0))), (SAME, same_pads(lengths, kernel, node.strides, node.dilations))):
        axes = zip(lengths, pads, node.spans(kernel), node.strides, strict=True)
        counts = tuple((length + sum(pad) - span) // stride + 1 for length, pad, span, stride in axes)
        if counts == places and [pad[0] for pad in pads] == [pad[0] for pad in node.pads]:
            return {"padding": padding, "stride_h": node.strides[0], "stride_w": node.strides[1]}
    return None


def is_planar(node: Window) -> bool:
    return node.layout is Layout.NHWC and len(node.strides) == 2


def as_planar(node: Window, y: TensorType, *operands: Value) -> Value:
    """The same operator one step nearer to channels last and two dimensions."""
    require(len(node.strides) <= 2, f"its window has {len(node.strides)} dimensions, and TFLite's have 2")
    if node.layout is Layout.NCHW:
        perm = Layout.NCHW.perm_to(Layout.NHWC, y.rank)
        moved = [transpose(operand, perm) if operand.rank == y.rank else operand for operand in operands]
        return transpose(node.but(layout=Layout.NHWC)(*moved), Layout.NHWC.perm_to(Layout.NCHW, y.rank))
    leading = {"strides": 1, "dilations": 1, "kernel": 1, "pads": (0, 0), "counted_pads": (0, 0)}
    raised = {name: (first, *rest) for name, first in leading.items() if (rest := node.attributes.get(name))}
    rows = [unsqueezed(v, 1) if v.rank == y.rank else v for v in operands]
    return reshape(node.but(**raised)(*rows), y.shape)
