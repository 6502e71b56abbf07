"""Opens a data file or folder as a sequence of samples."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TypeAlias, overload

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.errors import RequestError, check, in_file, located
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.types import Array, Layout
from graphrewrite.ops.camera import camera_behind
from graphrewrite.samples import folders, sources, tables
from graphrewrite.samples.fitting import Fitter, input_layout
from graphrewrite.samples.labels import Labels
from graphrewrite.samples.pairing import pair

RANGE_CHECK_SAMPLES = 32
Fetch: TypeAlias = Callable[[int], list[Array]]


@frozen
class Samples(Sequence[list[Array]]):
    """For each sample, an array for each of the model's inputs, in that input's shape and type."""

    path: Path
    indices: range
    fetch: Fetch
    labelling: Labels

    @property
    def labels(self) -> Array | None:
        return self.labelling.array

    def classes(self, count: int | None) -> Array:
        """Each sample's class. It raises unless the labels fit a model that tells `count` classes apart."""
        with in_file(self.path, RequestError):
            return self.labelling.classes(count)

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "list[Array] | Samples":
        if isinstance(index, slice):
            labelling = evolve(self.labelling, array=None if self.labels is None else self.labels[index])
            return evolve(self, indices=self.indices[index], labelling=labelling)
        with in_file(self.path), located(f"sample {self.indices[index]}"):
            return self.fetch(self.indices[index])


def load_samples(
    path: str | PathLike[str],
    graph: NNGraph,
    *,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    layout: Layout | None = None,
    split: str = "test",
) -> Samples:
    """Opens an .npz, an .npy, a table, an image, a sound, or a folder of such files whose subfolders may be classes.

    An array of an input's own integer type is raw. Any other stands for the real values (x - mean) / std.
    `layout` is the data's, where it differs from the model's. `split` is the part to take from an .npz that has
    "train", "val" and "test" data.
    """
    path, graph = Path(path), with_fixed_shapes(graph)
    with in_file(path):
        check(0 not in std, "--std can't be 0")
        fitters = [_fitter(graph, value, tuple(mean), tuple(std), layout) for value in graph.inputs]
        count, fetch, labels = _open_folder(path, fitters) if path.is_dir() else _open_file(path, fitters, split)
        check(count, "it holds no samples")
        spread = [fetch(index) for index in range(0, count, -(-count // RANGE_CHECK_SAMPLES))]
        for fitter, arrays in zip(fitters, zip(*spread, strict=True), strict=True):
            fitter.check_range(arrays)
    return Samples(path, range(count), lambda i: [f.typed(a) for f, a in zip(fitters, fetch(i), strict=True)], labels)


def _fitter(graph: NNGraph, x: Value, mean: tuple[float, ...], std: tuple[float, ...], layout: Layout | None) -> Fitter:
    """A camera's front end normalizes by itself."""
    if camera := camera_behind(graph, x):
        return Fitter(x, Layout.NHWC if camera in graph.users(x) else None, (), (), layout, camera)
    return Fitter(x, input_layout(graph, x), mean, std, layout)


def _open_file(path: Path, fitters: Sequence[Fitter], split: str) -> tuple[int, Fetch, Labels]:
    suffix = path.suffix.lower()
    if suffix in sources.IMAGE_SUFFIXES | sources.SOUND_SUFFIXES:
        owners, fetch = _open_files([path], fitters)
        return len(owners), fetch, Labels()
    if suffix in {".txt", ".data", *tables.TABLE_SUFFIXES}:
        arrays = tables.read_table(path, fitters)
    else:
        arrays = sources.read_npz(path) if suffix == ".npz" else {"x": sources.read_npy(path)}
    stacks, labels = pair(arrays, fitters, split)
    count = len(stacks[0]) if stacks else 1
    return count, lambda i: [f.arranged(stack[i]) for f, stack in zip(fitters, stacks, strict=True)], labels


def _open_folder(folder: Path, fitters: Sequence[Fitter]) -> tuple[int, Fetch, Labels]:
    owners, fetch = _open_files(folders.files_in(folder), fitters)
    return len(owners), fetch, folders.labels_of(folder, owners)


def _open_files(files: Sequence[Path], fitters: Sequence[Fitter]) -> tuple[list[Path], Fetch]:
    """The file that each sample is from, and a reader of samples that holds one file at a time."""
    check(len(fitters) == 1, f"the model has {len(fitters)} inputs, so its data must be an .npz or a table")
    (fitter,) = fitters
    rates: dict[int, Path] = {}

    @lru_cache(maxsize=1)
    def reader(file: Path) -> tuple[int, Callable[[int], Array]]:
        suffix = file.suffix.lower()
        if suffix in sources.IMAGE_SUFFIXES:
            return 1, lambda _: fitter.image(file)
        with in_file(file):
            if suffix in sources.SOUND_SUFFIXES:
                sound, rate = sources.read_sound(file)
                rates.setdefault(rate, file)
                first = next(iter(rates))
                check(rate == first, f"it is sampled at {rate} Hz, but {rates[first]} at {first} Hz")
                windows = fitter.windows(sound, clip=len(files) > 1)
                return len(windows), lambda index: np.asarray(windows[index])
            array = sources.read_npy(file) if suffix == ".npy" else tables.read_table(file, fitters)[fitter.value.name]
            stack = fitter.stacked(array)
            return len(stack), lambda index: fitter.arranged(stack[index])

    places = [(file, index) for file in files for index in range(reader(file)[0])]
    for rate in rates:
        note(f"the sound is taken at its own rate of {rate} Hz, and gives {len(places)} samples")
    return [file for file, _ in places], lambda at: [reader(places[at][0])[1](places[at][1])]
