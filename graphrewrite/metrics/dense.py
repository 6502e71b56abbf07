"""Figures for outputs with one answer for each sample or pixel: classes, masks and real numbers."""

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array, Shape

ROUNDING = 1 / 128
"""A quantized probability may be this far outside of 0 to 1."""


def percent(share: float) -> float:
    return round(100 * float(share), 2)


def are_classes(labels: Array) -> bool:
    return bool((labels == np.rint(labels)).all())


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length > 1)


def classification(chosen: Array, truth: Array) -> dict[str, float]:
    correct = int(np.count_nonzero(chosen == truth))
    return {"correct": correct, "accuracy": percent(correct / len(truth))}


def regression(found: Array, truth: Array) -> dict[str, float]:
    """`r2` is the share of the truth's variance from sample to sample that is explained, if it has any."""
    if squeezed(found.shape[1:]) != squeezed(truth.shape[1:]):
        raise RequestError(f"the output is {list(found.shape[1:])}, but a sample's labels are {list(truth.shape[1:])}")
    if not (known := np.isfinite(truth).reshape(len(truth), -1).all(1)).all():
        raise RequestError(f"the labels of sample {known.argmin()} are not finite")
    errors = np.abs(found.reshape(truth.shape) - truth.astype(float))
    squared, variance = np.square(errors).mean(), truth.var(0, dtype=float).mean()
    figures = {"mae": errors.mean(), "rmse": np.sqrt(squared), "max_error": errors.max()}
    figures |= {"r2": 1 - squared / variance} if variance else {}
    return {name: float(f"{figure:.6g}") for name, figure in figures.items()}


def class_axis(scores: Shape, mask: Shape | None = None) -> int | None:
    """The axis of a sample's scores that runs over the classes. None if a pixel has one number."""
    long = [axis for axis, length in enumerate(scores) if length > 1]
    if mask is None or squeezed(mask) == squeezed(scores):
        if len(long) < 3:
            return None
        # An end that makes a square with the middle belongs to the image, even if there are more classes than rows.
        return min(long[-1], long[0], key=lambda axis: (scores[axis] == scores[long[1]], scores[axis]))
    for axis in long[-1:] + long[:1]:
        if squeezed(scores[:axis] + scores[axis + 1 :]) == squeezed(mask):
            return axis
    raise RequestError(f"masks of shape {list(mask)} don't fit the output's {list(scores)}")


def masks(scores: Array, axis: int | None) -> Array:
    """Each pixel's class. One number for a pixel is a class, or else a probability, or else a logit."""
    if axis is not None:
        return np.asarray(scores.argmax(1 + axis).reshape(len(scores), -1))
    scores = scores.reshape(len(scores), -1)
    if scores.dtype.kind != "f":
        return scores.astype(int)
    return (scores > (0.5 if np.abs(scores - 0.5).max() <= 0.5 + ROUNDING else 0)).astype(int)


def segmentation(found: Array, truth: Array, classes: int) -> dict[str, float]:
    """Pixels whose label is negative, or 255 where that is no class, don't count. Nor do classes that never occur."""
    truth = truth.reshape(found.shape)
    if classes == 2 and np.isin(truth, (0, 255)).all():
        truth = truth // 255  # A black and white image.
    judged = (truth >= 0) & ((truth != 255) | (classes > 255))
    found, truth = found[judged], truth[judged]
    if not truth.size or truth.max() >= classes or not are_classes(truth):
        raise RequestError(f"the masks must hold classes from 0 to {classes - 1}, and 255 or -1 for pixels to ignore")
    shared, given, wanted = (np.bincount(a.astype(int), None, classes) for a in (found[found == truth], found, truth))
    union = given + wanted - shared
    return {
        "accuracy": percent(shared.sum() / truth.size),
        "mean_iou": percent((shared[union > 0] / union[union > 0]).mean()),
    }
