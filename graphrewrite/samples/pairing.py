"""Says which of a file's arrays is which input, and which holds the labels."""

import re
from collections.abc import Mapping, Sequence

from graphrewrite.core.errors import ModelError
from graphrewrite.core.progress import note
from graphrewrite.core.types import Array
from graphrewrite.samples.fitting import Fitter
from graphrewrite.samples.labels import LABEL_NAMES, Labels, stored
from graphrewrite.samples.sources import is_numeric

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_CLASS_LISTS = {"classes", "class_names", "target_names", "label_names"}
_DATA_NAMES = {"x", "data", "image", "images", "input", "inputs", "features", "samples"}
_POSITIONAL = re.compile(r"arr_\d+")
"""numpy's names for arrays that were saved in order."""


def pair(arrays: Mapping[str, Array], fitters: Sequence[Fitter], split: str) -> tuple[list[Array], Labels]:
    """A stack of samples for each input, and their labels. `split` chooses among training and test data."""
    inputs = [fitter.value.name for fitter in fitters]
    spare = dict(arrays) if set(inputs) <= set(arrays) else _of_split(arrays, split, inputs)
    paired = {name: spare.pop(name) for name in inputs if name in spare}
    for name in inputs:
        alike = [other for other in spare if other.casefold() == name.casefold()]
        if name not in paired and len(alike) == 1:
            paired[name] = spare.pop(alike[0])
    missing = [fitter for fitter in fitters if fitter.value.name not in paired]
    classes = next((array for name, array in spare.items() if name.lower() in _CLASS_LISTS), None)
    labelled = [name for name in spare if _without_split(name) in LABEL_NAMES] if len(spare) > len(missing) else []
    candidates = {name: array for name, array in spare.items() if name not in labelled}
    for fitter, name in zip(missing, _by_shape(candidates, missing, list(arrays)), strict=True):
        paired[fitter.value.name] = candidates.pop(name)

    stacks = [fitter.stacked(paired[name]) for name, fitter in zip(inputs, fitters, strict=True)]
    counts = sorted({len(stack) for stack in stacks}) or [1]
    if len(counts) > 1:
        raise ModelError(f"its arrays have different numbers of samples: {counts}")
    labelled = ["y"] if "y" in labelled else labelled or [name for name in candidates if _POSITIONAL.fullmatch(name)]
    if len(labelled) > 1:
        return stacks, Labels(flaw=f"any of {labelled} could hold the labels: call the right one `y`")
    return stacks, stored(spare[labelled[0]], counts[0], classes) if labelled else Labels()


def _by_shape(arrays: Mapping[str, Array], fitters: Sequence[Fitter], all_names: Sequence[str]) -> list[str]:
    """The name of each input's array, where only one choice fits or the arrays were saved in order."""
    if len(arrays) == len(fitters) == 1:
        return list(arrays)
    fitting = [[name for name, array in arrays.items() if is_numeric(array) and f.fits(array)] for f in fitters]
    if len(fitters) == 1:  # Statistics such as `mean` have a sample's shape too.
        fitting = [[name for name in fitting[0] if _without_split(name) in _DATA_NAMES] or fitting[0]]
    chosen = [names[0] for names in fitting if len(names) == 1]
    if len(set(chosen)) == len(fitters):
        return chosen
    inputs = [fitter.value.name for fitter in fitters]
    if len(arrays) - len(fitters) in (0, 1) and all(map(_POSITIONAL.fullmatch, arrays)):
        ordered = sorted(arrays, key=lambda name: (len(name), name))[: len(fitters)]
        note(f"the arrays {ordered} are taken in order, as the inputs {inputs}")
        return ordered
    for fitter, names in zip(fitters, fitting, strict=True):
        if not names:
            shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in list(arrays.items())[:8])
            raise ModelError(f"no array fits input {fitter.value}: it has {shapes or list(all_names)}")
    raise ModelError(
        f"it has the arrays {list(all_names)}, and their shapes don't tell: name them as the inputs {inputs}"
    )


def _of_split(arrays: Mapping[str, Array], wanted: str, inputs: Sequence[str]) -> dict[str, Array]:
    """Without the arrays of other splits, where a file has x_train beside x_test and the like."""
    splits = {name: next((_SPLITS[word] for word in _words(name) if word in _SPLITS), None) for name in arrays}
    present = [split for split in (wanted, "val", "test", "train") if split in splits.values()]
    if len(set(present)) < 2:
        return dict(arrays)
    taken = [name for name, split in splits.items() if split == present[0]]
    note(f"the data has several splits: {', '.join(taken)} are used")
    return {name: array for name, array in arrays.items() if name in (*taken, *inputs) or splits[name] is None}


def _words(name: str) -> list[str]:
    name = re.sub(r"(?i)^([xy])(?=train|val|test)", r"\1_", name)
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _without_split(name: str) -> str:
    return "_".join(word for word in _words(name) if word not in _SPLITS)
