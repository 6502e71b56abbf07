"""The post-processing of detectors."""

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Parameters, Singularity, operator
from graphrewrite.core.types import FLOAT32, INT32, INT64, Array, DType, QRec, TensorType

MOST_BOXES = "most boxes of a class"
"""The key, among the lengths of symbols, that asks a reader for suppressions with results of a fixed size."""


def _survivors(
    corners: Array, scores: Array, eligible: Array, iou_threshold: float, most: int, labels: Array | None = None
) -> list[int]:
    """Indices of boxes, best first. Among equal scores the earlier box is better."""
    order = np.argsort(-scores, kind="stable")
    waiting, kept = order[eligible[order]], list[int]()
    areas = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    while waiting.size and len(kept) < most:
        best, others = waiting[0], waiting[1:]
        kept.append(int(best))
        sides = np.minimum(corners[best, 2:], corners[others, 2:]) - np.maximum(corners[best, :2], corners[others, :2])
        shared = np.maximum(sides, 0).prod(1)
        covered = shared / (areas[best] + areas[others] - shared) > np.float32(iou_threshold)
        waiting = others[~covered if labels is None else ~covered | (labels[others] != labels[best])]
    return kept


@operator
class SuppressBoxesParameters(Parameters):
    """Non-maximum suppression for each image and class, with room for the most boxes that it may keep.

    Operands: boxes[B, N, 4], scores[B, C, N], and perhaps labels[B, N], where a box covers only those of its label.
    Results: a row of (image, class, box) for each that is kept, best first within a class and then -1, and their count.
    """

    per_class: int
    iou_threshold: float
    """A box is dropped if its intersection over union with a better one is above this."""
    score_threshold: float | None = None
    """Only scores above it are kept."""
    centres: bool = False
    """Whether a box is a centre and a size, or any two opposite corners."""
    dtype: DType = INT64

    singularity = Singularity.STEP

    def infer(self, boxes: TensorType, scores: TensorType, labels: TensorType | None = None) -> tuple[TensorType, ...]:
        check(boxes.dtype is scores.dtype is FLOAT32, "its boxes and scores must be floats")
        fits = scores.rank == 3 and boxes.shape == (*scores.shape[::2], 4)
        check(fits and (not labels or labels.shape == boxes.shape[:2]), f"boxes {boxes} don't fit scores {scores}")
        return TensorType((scores.shape[0] * scores.shape[1] * self.per_class, 3), self.dtype), TensorType((), INT32)

    def evaluate(self, qrec: QRec, boxes: Array, scores: Array, labels: Array | None = None) -> list[Array]:
        a, b = boxes[..., :2], boxes[..., 2:]
        corners = np.concatenate([a - b / 2, a + b / 2] if self.centres else [np.minimum(a, b), np.maximum(a, b)], -1)
        least = self.score_threshold
        eligible = np.ones(scores.shape, bool) if least is None else scores > np.float32(least)
        rows, count = np.full(qrec.outputs[0].shape, -1), 0
        for at in np.ndindex(scores.shape[:2]):
            own = None if labels is None else labels[at[0]]
            for box in _survivors(corners[at[0]], scores[at], eligible[at], self.iou_threshold, self.per_class, own):
                rows[count], count = (*at, box), count + 1
        return [rows, np.array(count)]


@operator
class DetectionPostProcessParameters(Parameters):
    """Decodes a box for each anchor, and keeps the best of those that overlap.

    Operands, all float: encodings[1, N, 4 or more], scores[1, N, classes, after a background column or none] and
    anchors[N, 4], where a box is (y, x, height, width). Results: corners[1, D, 4] as (top, left, bottom, right),
    classes[1, D], scores[1, D] and their count[1]. They are in falling order of score, with zeros past the count.
    """

    classes: int
    max_detections: int
    score_threshold: float
    """The least score that is kept."""
    iou_threshold: float
    """A box is dropped if its intersection over union with a better one is above this."""
    scales: tuple[float, ...]
    """What the four encodings are divided by."""
    per_class: int | None = None
    """If given, each class has its own suppression, and at most this many boxes. Otherwise a box has its best class."""

    def infer(self, encodings: TensorType, scores: TensorType, anchors: TensorType) -> tuple[TensorType, ...]:
        check(all(tensor.dtype is FLOAT32 for tensor in (encodings, scores, anchors)), "its operands must be floats")
        check(encodings.rank == scores.rank == 3 and anchors.shape[1:] == (4,), "its operands have the wrong ranks")
        fits = encodings.shape[:2] == scores.shape[:2] == (1, anchors.shape[0]) and encodings.shape[2] >= 4
        check(fits, f"encodings {encodings} and scores {scores} don't fit anchors {anchors}")
        check(self.classes > 0 and scores.shape[2] - self.classes in (0, 1), f"{scores} is not {self.classes} classes")
        check(len(self.scales) == 4, f"it has {len(self.scales)} scales for the four encodings of a box")
        check(self.per_class is None or self.per_class > 0, "it keeps no box of any class")
        listed = TensorType((1, self.max_detections))
        return TensorType((1, self.max_detections, 4)), listed, listed, TensorType((1,))

    def corners(self, encodings: Array, anchors: Array) -> Array:
        offsets = encodings[:, :4] / np.array(self.scales, np.float64)
        centres = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]).astype(np.float32)
        return np.concatenate([centres - halves, centres + halves], axis=1)

    def survivors(self, boxes: Array, scores: Array, most: int) -> list[int]:
        return _survivors(boxes, scores, scores >= np.float32(self.score_threshold), self.iou_threshold, most)

    def evaluate(self, qrec: QRec, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        boxes, scores = self.corners(encodings[0], anchors), scores[0, :, -self.classes :]
        if self.per_class is None:
            found = [(box, scores[box].argmax()) for box in self.survivors(boxes, scores.max(1), self.max_detections)]
        else:
            most = min(self.per_class, self.max_detections)
            found = [(box, c) for c in range(self.classes) for box in self.survivors(boxes, scores[:, c], most)]
            found = sorted(found, key=lambda pair: -scores[pair])[: self.max_detections]
        rows = np.zeros((1, self.max_detections, 6), np.float32)
        for row, (box, label) in zip(rows[0], found, strict=False):
            row[:] = (*boxes[box], label, scores[box, label])
        return [rows[..., :4], rows[..., 4], rows[..., 5], np.array([len(found)])]
