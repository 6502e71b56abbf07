"""The custom operator that ends single-shot detectors."""

from typing import Any

from graphrewrite.core.node import Value
from graphrewrite.core.types import TensorType
from graphrewrite.importers.tflite.operators.detection import CODE, SCALES, THRESHOLDS
from graphrewrite.importers.tflite.spelling import emit_several
from graphrewrite.importers.tflite.table import Results, writes
from graphrewrite.ops.detection import DetectionPostProcessParameters


@writes(DetectionPostProcessParameters)
def write_detection(node: DetectionPostProcessParameters, y: TensorType, *operands: Value) -> Results:
    reals = zip(SCALES + THRESHOLDS, (*node.scales, node.score_threshold, node.iou_threshold), strict=True)
    options = dict[str, Any](
        reals,
        num_classes=node.classes,
        max_detections=node.max_detections,
        max_classes_per_detection=1,
        detections_per_class=node.per_class or 100,
        use_regular_nms=node.per_class is not None,
    )
    return emit_several(CODE, node.infer(*(operand.type for operand in operands)), *operands, **options)
