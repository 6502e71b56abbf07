"""Says whose each file in an output folder is, and so what a write may replace or remove."""

import filecmp
import hashlib
import json
import shutil
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeAlias

from graphrewrite.core.errors import RequestError
from graphrewrite.core.progress import note
from graphrewrite.core.target import PACKAGE_FILES

NAME = ".graphrewrite.json"
REPORT = "report.json"
"""It describes the model that was compiled last. The report of another model moves to NAME_report.json."""
EXAMPLES = "*_example/*"
"""These files are there to be edited, and no generated code depends on them."""

Digests: TypeAlias = dict[str, str]
"""Of each file as we wrote it, by its path in the folder."""


def update(folder: Path, written: Path, owner: str | None) -> tuple[dict[Path, Path], list[Path]]:
    """The file to move to each place, in order, and the stale files, that make `written` the owner's part of a folder.

    With no owner, the folder is one saved model, which is replaced as a saved file would be.
    """
    new = {file.relative_to(written).as_posix(): _digest(file) for file in sorted(written.rglob("*")) if file.is_file()}
    others = _read(folder)
    old = others.pop(owner or "", {})
    # Their macros would be the same, and on Windows and macOS their files too.
    if twin := next((other for other in others if other.lower() == (owner or "").lower()), None):
        raise RequestError(f"{folder} holds the model {twin!r}: choose a name that differs in more than letter case")
    moving = list(new)
    for name in new:
        place = folder / name
        if place.is_dir() or any(parent.is_file() for parent in place.parents):
            raise RequestError(f"{place} can't be written: a file or a folder of yours is in the way")
        if not place.exists():
            continue
        if name in PACKAGE_FILES and old.get(name) not in _digests(place):
            moving.remove(name)
        elif filecmp.cmp(place, written / name, shallow=False):
            moving.remove(name)  # It keeps its date, so that make has less to do.
        elif name == REPORT and (other := next((o for o in others if REPORT in others[o]), None)) is not None:
            aside = f"{Path(other).name}_{REPORT}"
            _check_absent(folder / aside)
            shutil.copy(place, written / aside)
            others[other][aside] = others[other].pop(REPORT)
            moving.append(aside)
        elif owner is not None and not _may_replace(place, name, new[name], old, others):
            note(f"{place} keeps your edits; delete it to get a new one")
            moving.remove(name)
    (written / NAME).write_text(json.dumps(others | {owner or "": new}, indent=1, sort_keys=True) + "\n")
    # The files at the top name the others, so they come last.
    moving.sort(key=lambda name: -name.count("/"))
    used = set(new).union(*others.values())
    stale = [folder / name for name in old if name not in used and _is_unedited(folder, name, old[name])]
    return {folder / name: written / name for name in [NAME, *moving]}, stale


def _may_replace(place: Path, name: str, digest: str, old: Digests, others: dict[str, Digests]) -> bool:
    """False for an edited file that can stay. It raises where neither the present nor the new file may be lost."""
    for other, theirs in others.items():
        if theirs.get(name, digest) != digest and name not in PACKAGE_FILES:
            raise RequestError(f"{place} belongs to the model {other!r}: choose another folder")
    ours = old.get(name) or next((theirs[name] for theirs in others.values() if name in theirs), None)
    if _digests(place) & {ours, digest}:
        return True
    if ours is None:
        _check_absent(place)
    if ours != digest and not fnmatch(name, EXAMPLES):
        raise RequestError(f"{place} has your edits, and must change: move or delete it, or choose another folder")
    return False


def _check_absent(place: Path) -> None:
    if place.exists():
        raise RequestError(f"{place} wasn't written by graphrewrite: move it, or choose another folder")


def _is_unedited(folder: Path, name: str, digest: str) -> bool:
    file = folder / name
    return file.resolve().is_relative_to(folder) and file.is_file() and digest in _digests(file)


def _read(folder: Path) -> dict[str, Digests]:
    with suppress(OSError, ValueError, TypeError):
        listed = dict(json.loads((folder / NAME).read_bytes()))
        if all(isinstance(digest, str) for digest in listed.values()):
            # 0.1.0 listed the files of one model, and not its name.
            names = [file.removesuffix("_weights.h") for file in listed if file.endswith("_weights.h")]
            return {next((name for name in names if "/" not in name), ""): listed}
        return {owner: dict(digests) for owner, digests in listed.items()}
    return {}


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _digests(file: Path) -> set[str]:
    """Of a file as it is, and before version control gave it Windows' line endings, which is no edit."""
    content = file.read_bytes()
    return {hashlib.sha256(form).hexdigest() for form in (content, content.replace(b"\r\n", b"\n"))}
