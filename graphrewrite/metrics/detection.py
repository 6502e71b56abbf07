"""A detector's boxes, and their mean average precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array
from graphrewrite.metrics.dense import are_classes, percent

SAME_OBJECT = 0.5
"""Two boxes show one object if their intersection over union is at least this."""
LEAST_SCORE, CONFIDENT = 0.001, 0.25
"""Boxes below the first score are dropped. Those of a reference count as objects from the second on."""
MOST_BOXES = 100


class Boxes(NamedTuple):
    """Those of one image."""

    corners: Array
    classes: Array
    scores: Array

    def only(self, chosen: Array) -> "Boxes":
        return Boxes(*(field[chosen] for field in self))


def corners_of(boxes: Array, centred: bool) -> Array:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]) if centred else boxes


def detections(outputs: Sequence[Array], centred: bool | None, head: str | None = None) -> tuple[list[Boxes], bool]:
    """Each sample's boxes, and whether the model gives them by centre and size, which is the default for raw rows."""
    tables = [y.reshape(len(y), *(y.shape[2:] if y.ndim > 2 and y.shape[1] == 1 else y.shape[1:])) for y in outputs]
    boxes = next((y for y in tables if y.ndim == 3 and y.shape[2] == 4), None)
    if boxes is not None:
        beside = [np.atleast_3d(y) for y in tables if y is not boxes and y.shape[1:2] == boxes.shape[1:2]]
        rest = sorted(beside, key=are_classes)[:2]
    elif tables[0].ndim == 3:
        in_columns = 4 < tables[0].shape[1] < tables[0].shape[2] != 6
        rows = tables[0].swapaxes(1, 2) if in_columns else tables[0]
        listed = rows.shape[2] == 6 and are_classes(rows[..., 5])
        boxes, *rest = np.split(rows, [4, 5] if listed else [4], 2)
        if not listed and rows.shape[2] > 5 and (head or ("v8" if in_columns else "v5")) == "v5":
            rest = [rows[..., 4:5] * rows[..., 5:]]  # An objectness stands before the classes' scores.
        centred = not listed if centred is None else centred
    if boxes is None or not (rest and rest[0].size and rest[0].ndim == 3):
        raise RequestError(
            f"outputs of shapes {[list(y.shape[1:]) for y in outputs]} are neither boxes with their scores, "
            "nor rows of a box and its scores"
        )
    scores, has_classes = rest[0], len(rest) > 1 and are_classes(rest[1])
    classes = rest[1][..., 0] if has_classes else scores.argmax(2)
    images = [Boxes(corners_of(b, bool(centred)), c, s.max(1)) for b, c, s in zip(boxes, classes, scores, strict=True)]
    return [_best(image, suppress=not has_classes) for image in images], bool(centred)


def _best(boxes: Boxes, suppress: bool) -> Boxes:
    """In falling order of score. Those that overlap a better one of their class may be suppressed."""
    order = np.argsort(-boxes.scores, kind="stable")
    waiting, kept = order[boxes.scores[order] >= LEAST_SCORE], list[int]()
    while waiting.size and len(kept) < MOST_BOXES:
        kept.append(waiting[0])
        waiting = waiting[1:]
        if suppress:
            waiting = waiting[_overlaps(boxes, kept[-1], boxes.only(waiting)) < SAME_OBJECT]
    return boxes.only(np.array(kept, int))


def _overlaps(boxes: Boxes, index: int, others: Boxes) -> Array:
    """One box's intersection over union with each of the others, or 0 where their classes differ."""
    one, many = boxes.corners[index], others.corners
    shared = np.maximum(np.minimum(one[2:], many[:, 2:]) - np.maximum(one[:2], many[:, :2]), 0).prod(1)
    union = (one[2:] - one[:2]).prod() + (many[:, 2:] - many[:, :2]).prod(1) - shared
    counts = (shared > 0) & (others.classes == boxes.classes[index])
    return np.asarray(np.divide(shared, union, np.zeros(len(many)), where=counts))


def labelled_boxes(labels: Array, centred: bool) -> list[Boxes]:
    """From rows of a class and a box. A row with a negative class or no area is padding."""
    if labels.ndim not in (2, 3) or labels.shape[-1] != 5 or not are_classes(labels[..., 0]):
        raise RequestError(
            f"a sample's labels must be rows of a class and four coordinates, not {list(labels.shape[1:])}"
        )
    images = [
        Boxes(corners_of(r[:, 1:], centred), r[:, 0], np.ones(len(r))) for r in labels.reshape(len(labels), -1, 5)
    ]
    return [b.only((b.classes >= 0) & (b.corners[:, 2:] > b.corners[:, :2]).all(1)) for b in images]


def detection(found: Sequence[Boxes], truth: Sequence[Boxes]) -> dict[str, float]:
    """`map50` is the area under each class's curve of precision and recall, as in PASCAL VOC 2012, averaged."""
    truth = [image.only(image.scores >= CONFIDENT) for image in truth]
    hits = np.concatenate([_hits(ours, theirs) for ours, theirs in zip(found, truth, strict=True)])
    _, classes, scores = map(np.concatenate, zip(*found, strict=True))
    kinds, counts = np.unique(np.concatenate([image.classes for image in truth]), return_counts=True)
    if not kinds.size:
        raise RequestError(f"there is no object to find: no box is labelled, or has a score of {CONFIDENT} or more")
    areas, order = [], np.argsort(-scores, kind="stable")
    for kind, count in zip(kinds, counts, strict=True):
        ranked = hits[order][classes[order] == kind]
        precisions = ranked.cumsum() / np.arange(1, len(ranked) + 1)
        areas.append(np.maximum.accumulate(precisions[::-1])[::-1][ranked].sum() / count)
    return {"objects": int(counts.sum()), "found": int(hits.sum()), "map50": percent(np.mean(areas))}


def _hits(found: Boxes, truth: Boxes) -> Array:
    """For each box, whether it is the best that shows some object."""
    hits, taken = np.zeros(len(found.scores), bool), np.zeros(len(truth.scores), bool)
    for index in range(len(hits)):
        overlaps = np.where(taken, 0, _overlaps(found, index, truth))
        if overlaps.max(initial=0) >= SAME_OBJECT:
            hits[index] = taken[overlaps.argmax()] = True
    return hits
