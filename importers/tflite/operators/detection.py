"""The operators that end detectors."""

import numpy as np

from graphrewrite import ops
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT32
from graphrewrite.importers.tflite.layer import OperatorView, check_rank, folded, integers, known
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops.conversion import dequantize
from graphrewrite.ops.detection import DetectionPostProcessParameters, SuppressBoxesParameters

CODE = "TFLite_Detection_PostProcess"
SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
THRESHOLDS = ("nms_score_threshold", "nms_iou_threshold")


@reads(CODE)
def read_detection(layer: OperatorView, encodings: Value, scores: Value, anchors: Value) -> Results:
    options = {"max_classes_per_detection": 1, "detections_per_class": 100, "use_regular_nms": 0} | layer.custom_options
    counts = ("num_classes", "max_detections", "detections_per_class", "max_classes_per_detection")
    check(all(isinstance(options.get(name), int) for name in counts), "a count is missing from its options")
    check(all(isinstance(options.get(name), int | float) for name in SCALES + THRESHOLDS), "an option is missing")
    require(options["max_classes_per_detection"] == 1, "it gives several classes for each box")
    node = DetectionPostProcessParameters(
        options["num_classes"],
        options["max_detections"],
        float(options["nms_score_threshold"]),
        float(options["nms_iou_threshold"]),
        tuple(float(options[name]) for name in SCALES),
        options["detections_per_class"] if options["use_regular_nms"] else None,
    )
    return node.apply(*(folded(dequantize(v)) if v.qtype else v for v in (encodings, scores, anchors)))


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def read_suppression(layer: OperatorView, boxes: Value, scores: Value, most: Value, *settings: Value) -> Results:
    """Version 5 has a sigma, and gives the scores too. Both fill their lists with zeros."""
    check_rank(2, boxes)
    with_scores = layer.operator.code.endswith("5")
    check([x.size for x in settings] == [1] * (2 + with_scores), "its thresholds must be single numbers")
    iou, least, *sigma = (known(setting, "threshold").item() for setting in settings)
    require(not any(sigma), "it lowers scores, as soft suppression does")
    require(boxes.dtype is scores.dtype is FLOAT32, "it is not in float32")
    # Here an overlap that equals the threshold is too much.
    below = float(np.nextafter(np.float32(iou), np.float32(-1)))
    node = SuppressBoxesParameters(integers(most, "number of boxes", 1)[0], below, least, dtype=INT32)
    rows, count = node.apply(ops.reshape(boxes, [1, *boxes.shape]), ops.reshape(scores, [1, 1, scores.size]))
    kept = ops.reshape(ops.sliced(rows, slice(None), slice(2, 3)), [node.per_class])
    best = [ops.where(ops.less(kept, 0), 0, ops.gather(scores, kept, axis=0))] if with_scores else []
    return layer.as_several([boxes, scores, most, *settings], [ops.maximum(kept, 0), *best, count])
