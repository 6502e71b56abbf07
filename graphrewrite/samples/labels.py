"""Turns labels, as users store them, into the numbers of classes."""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
from attrs import frozen

from graphrewrite.core.errors import RequestError
from graphrewrite.core.progress import note
from graphrewrite.core.types import Array

LABEL_NAMES = {"y", "label", "labels", "target", "targets", "class", "category", "species", "truth", "gt", "y_true"}
"""What arrays and columns of labels are usually called."""


@frozen
class Labels:
    """What is known about the classes of some samples. Only validation needs them, so a flaw waits until then."""

    array: Array | None = None
    """For each sample, the number of its class or a score for each class."""
    names: tuple[str, ...] = ()
    """Of the classes in order, where the data names them and doesn't number them."""
    flaw: str = "it has no labels: add an array or a column `label`, or put each class in a subfolder"

    def classes(self, count: int | None) -> Array:
        """Each sample's class, among the `count` that the model tells apart, if that is known."""
        if self.array is None:
            raise RequestError(self.flaw)
        rows = np.asarray(self.array).reshape(len(self.array), -1)
        stated = len(self.names) or (rows.shape[1] if rows.shape[1] > 1 else None)
        if count and stated and stated != count:
            raise RequestError(
                f"it has {stated} classes{self._listed()}, but the model has {count}: number the classes from 0, "
                "or name all of them, with an empty folder for one that has no samples"
            )
        if self.names:
            note(f"the classes, from 0, are{self._listed()}")
        classes = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(1)
        if (wrong := (classes != np.rint(classes)) | (classes < 0) | (classes >= (count or np.inf))).any():
            known = f"from 0 to {count - 1}" if count else "from 0"
            raise RequestError(
                f"sample {wrong.argmax()} has the label {classes[wrong.argmax()]}, but classes go {known}"
            )
        return classes

    def _listed(self) -> str:
        return f" ({', '.join(self.names[:12])}{', ...' * (len(self.names) > 12)})" if self.names else ""


def named(labels: Sequence[str], classes: Sequence[str] = (), *, ordered: bool = False) -> Labels:
    """Labels that are text: numbers stand for themselves, and names for their place among the classes.

    Unless they are `ordered`, the classes are sorted as Keras, torchvision and scikit-learn sort them.
    """
    labels, classes = ([normalize("NFC", name) for name in texts] for texts in (labels, classes))
    names = tuple(classes) if ordered else tuple(sorted({*classes, *labels}))
    if not ordered and all(name.isdecimal() and len(name) < 10 for name in names):
        return Labels(np.array(list(map(int, labels))))
    places = {name: place for place, name in enumerate(names)}
    if strangers := [label for label in labels if label not in places or not label]:
        return Labels(flaw=f"the label {strangers[0]!r} isn't among the classes")
    if len({name.casefold() for name in names}) < len(names) and not ordered:
        return Labels(flaw="some of its labels differ only in letter case: write each class in one way")
    return Labels(np.array([places[label] for label in labels]), names)


def stored(array: Array, count: int, classes: Array | None = None) -> Labels:
    """The labels in an array, with the names of the classes in order if the file has them."""
    if array.shape[:1] != (count,) or not array.size:
        return Labels(flaw=f"its labels are not one for each of {count} samples")
    if array.dtype.kind in "biuf":
        return Labels(array)
    if array.dtype.kind not in "SU" or array.size != count:
        return Labels(flaw="its labels are neither numbers nor strings: save them with .astype(str)")
    if classes is None or classes.dtype.kind not in "SU":
        return named(_texts(array))
    return named(_texts(array), _texts(classes), ordered=True)


def _texts(array: Array) -> list[str]:
    return [
        (text if isinstance(text, str) else text.decode(errors="replace")).strip() for text in array.ravel().tolist()
    ]
