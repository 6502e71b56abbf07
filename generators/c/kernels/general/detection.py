"""The post-processing of detectors."""

from typing import Any

import numpy as np

from graphrewrite.core.types import FLOAT32, INT32
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.matrices import Workspace
from graphrewrite.generators.c.kernels.general.routine import SOURCES
from graphrewrite.ops.detection import DetectionPostProcessParameters, SuppressBoxesParameters


@kernel(DetectionPostProcessParameters)
def post_process(layer: Layer[DetectionPostProcessParameters]) -> Kernel:
    op, (encodings, scores, anchors), workspace = layer.op, layer.inputs, Workspace()
    count = anchors.shape[0]
    body = SOURCES.render(
        "detection.c.j2",
        op=op,
        arrays=[
            workspace.array("queue", INT32.numpy, count),
            workspace.array("survivors", FLOAT32.numpy, 4 * op.max_detections),
        ],
        anchors=count,
        background=scores.shape[2] - op.classes,
        encoding_width=encodings.shape[2],
    )
    names = "encodings", "scores", "anchors", "corners", "classes", "best_scores", "total"
    offered: dict[str, Any] = dict(zip(names, (*layer.inputs, *layer.outputs), strict=True))
    offered |= {"scales": np.array(op.scales, np.float64)}
    return workspace.kernel(layer, body, offered, 8 * scores.size)


@kernel(SuppressBoxesParameters)
def suppression(layer: Layer[SuppressBoxesParameters]) -> Kernel:
    (batch, classes, boxes), workspace = layer.inputs[1].shape, Workspace()
    arrays = [
        workspace.array("queue", INT32.numpy, boxes),
        workspace.array("survivors", FLOAT32.numpy, 4 * layer.op.per_class),
    ]
    lengths = {"batch": batch, "classes": classes, "boxes": boxes}
    body = SOURCES.render("suppression.c.j2", op=layer.op, arrays=arrays, labelled=len(layer.inputs) > 2, **lengths)
    offered = dict(zip(("rows", "total", "boxes", "scores", "labels"), (*layer.outputs, *layer.inputs), strict=False))
    return workspace.kernel(layer, body, offered, 8 * layer.inputs[1].size)
