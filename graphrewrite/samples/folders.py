"""Finds the samples in a folder, and the classes that its subfolders stand for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphrewrite.core import limits
from graphrewrite.core.errors import check
from graphrewrite.core.progress import note
from graphrewrite.samples.labels import Labels, named
from graphrewrite.samples.sources import IMAGE_SUFFIXES, SOUND_SUFFIXES
from graphrewrite.samples.tables import TABLE_SUFFIXES

SAMPLE_SUFFIXES = {".npy", *IMAGE_SUFFIXES, *SOUND_SUFFIXES, *TABLE_SUFFIXES}
_LITTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
"""What file managers and archivers leave behind."""


def files_in(folder: Path) -> list[Path]:
    """The data files at any depth, through links too, in the order of their names."""
    found = list(_walk(folder, ()))
    files = [file for file in found if file.suffix.lower() in SAMPLE_SUFFIXES]
    # A table beside images, sounds or arrays describes them, and is no sample.
    files = [file for file in files if file.suffix.lower() not in TABLE_SUFFIXES] or files
    if skipped := Counter(file.suffix.lower() or file.name for file in set(found).difference(files)):
        note(f"{folder}: skipped {', '.join(f'{count} {kind}' for kind, count in sorted(skipped.items())[:8])} files")
    return files


def labels_of(folder: Path, files: Sequence[Path]) -> Labels:
    """The class of the subfolder that each file is in. An empty subfolder is a class too, so that none shifts."""
    parents = {file.parent for file in files}
    classes = _subfolders(folder)
    # An archive often unpacks into one more folder.
    while len(classes) == 1 and not parents & {folder, classes[0]} and not classes[0].name.isdecimal():
        folder, classes = classes[0], _subfolders(classes[0])
    if folder in parents:
        return Labels(flaw=f"{folder} has samples that are in no class's subfolder") if len(parents) > 1 else Labels()
    inner = Counter(sub.name for outer in classes if outer not in parents for sub in _subfolders(outer))
    if len(repeated := [name for name, count in inner.items() if count > 1]) > 1:
        return Labels(
            flaw=f"{classes[0].name} could be a class, or {repeated[0]} and {repeated[1]} inside it: "
            f"give a folder with one level of classes, such as {classes[0]}"
        )
    return named([file.parts[len(folder.parts)] for file in files], [subfolder.name for subfolder in classes])


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    check(folder.resolve() not in above, f"{folder} links to a folder that holds it")
    check(len(above) < limits.MAX_NESTING, f"{folder} is past the limit of {limits.MAX_NESTING} folders deep")
    for entry in _entries(folder):
        check(entry.exists(), f"{entry} is a link to nothing")
        if entry.is_dir():
            yield from _walk(entry, (*above, folder.resolve()))
        elif entry.is_file():
            yield entry


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[Path]:
    visible = [entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name.lower() not in _LITTER]
    return sorted(visible, key=lambda entry: _natural(entry.name))


def _natural(name: str) -> list[str]:
    """So that frame2 comes before frame10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
