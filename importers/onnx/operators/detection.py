"""Non-maximum suppression, whose number of rows depends on the data."""

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.detection import MOST_BOXES, SuppressBoxesParameters


@reads("NonMaxSuppression")
def suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
) -> Value:
    """It is kept as it is, so that it can be written back, until `bound-detections` has it read again."""
    require(MOST_BOXES in node.source.symbols.named, "its result has no fixed size: transform with bound-detections")
    require(boxes.dtype is FLOAT32, f"its boxes are {boxes.dtype}")
    most = min(max(node.scalar(per_class) if per_class else 0, 0), node.source.symbols.named[MOST_BOXES])
    return SuppressBoxesParameters(
        min(most, boxes.shape[1]),
        node.scalar(iou_threshold) if iou_threshold else 0.0,
        node.scalar(score_threshold) if score_threshold else None,
        node.flag("center_point_box"),
    )(boxes, scores)
