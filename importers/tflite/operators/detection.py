"""The custom operator that ends single-shot detectors."""

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.importers.tflite.layer import OperatorView, folded
from graphrewrite.importers.tflite.table import Results, reads
from graphrewrite.ops.conversion import dequantize
from graphrewrite.ops.detection import DetectionPostProcessParameters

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
