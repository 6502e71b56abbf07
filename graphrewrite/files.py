"""Writes output so that a failure, a kill or a second writer never leaves old and new files side by side.

Everything is written to a hidden folder beside its place first, and then only renamed.
"""

import os
import shutil
import signal
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from graphrewrite import manifest
from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import Array

_POLITE_KILLS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


@contextmanager
def staged(path: Path, owner: str | None = None) -> Iterator[Path]:
    """A path to write a file or a folder to. It moves to `path`, with all written beside it, if nothing is raised.

    `owner` names the model in a folder of generated code, which it shares with the user and with other models.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):  # A device or a pipe must not be replaced.
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, path.name)
            path.write_bytes(Path(scratch, path.name).read_bytes())
        return
    path = path.resolve()
    # The scratch folder lies inside an existing folder, which may be a mount point or have a read-only parent.
    nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
    with _held_back(_POLITE_KILLS), tempfile.TemporaryDirectory(prefix=".graphrewrite-", dir=nearest) as scratch:
        new, trash = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        trash.mkdir()
        written = new / path.name
        yield written
        if path.exists() and path.is_dir() != written.is_dir():
            raise RequestError(f"{path} is a {'folder, not a file' if path.is_dir() else 'file, not a folder'}")
        folder = path if written.is_dir() else path.parent
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder), _held_back([signal.SIGINT]):
            if written.is_dir():
                _swap(*manifest.update(folder, written, owner), trash)
            else:
                companions = {folder / file.name: file for file in new.iterdir() if file != written}
                _swap(companions | {path: written}, [], trash)


def write_text(path: Path, text: str) -> None:
    with staged(path) as written:
        written.write_bytes(text.encode())


def write_arrays(path: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """An .npz file. Unlike `numpy.savez`, it takes any name, and gives the same bytes every time."""
    with staged(path) as written, zipfile.ZipFile(written, "w") as archive:
        for name, array in arrays:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def write_folder(folder: Path, contents: Mapping[str, str | bytes], owner: str = "model") -> None:
    """Makes these the files of one model in a folder. Its stale files go, and all others stay."""
    with staged(folder, owner) as written:
        for name, content in contents.items():
            (written / name).parent.mkdir(parents=True, exist_ok=True)
            (written / name).write_bytes(content.encode() if isinstance(content, str) else content)


def _swap(arriving: Mapping[Path, Path], stale: Sequence[Path], trash: Path) -> None:
    """Moves files to their places, in order, and takes the stale ones away. A failure puts all back.

    Several renames can't be made one, so all old files leave before a new one comes. A kill in between then leaves
    a set that lacks files and won't build, and never one that builds and is wrong.
    """
    replaced = [place for place in arriving if place.exists()]
    for place in replaced:
        if not os.access(place, os.W_OK):
            raise RequestError(f"{place} is read-only")
        shutil.copymode(place, arriving[place])
    leaving = [] if len(arriving) == 1 else [place for place in reversed(replaced) if place.name != manifest.NAME]
    with ExitStack() as undo:
        for number, place in enumerate([*leaving, *stale]):
            undo.callback(place.rename(trash / str(number)).replace, place)
        for place, file in arriving.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            if place.name == manifest.NAME and place.exists():
                undo.callback(Path(shutil.copy(place, trash)).replace, place)
            undo.callback(file.replace(place).rename, file)
        undo.pop_all()
    for place in stale:
        with suppress(OSError):
            place.parent.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes other writers of this folder wait. Windows has no lock on folders."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _held_back(signals: Sequence[signal.Signals]) -> Iterator[None]:
    """Delivers these signals only at the end. Only the main thread can do that."""
    held: list[int] = []
    numbers = signals if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda received, _: held.append(received)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in held:
            signal.raise_signal(received)
