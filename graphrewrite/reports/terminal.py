"""Everything that is printed. A model's text stays text here: it is never markup, nor a control sequence."""

import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from graphrewrite.core import progress
from graphrewrite.core.errors import GraphRewriteError
from graphrewrite.reports.names import shortened

NARROWEST_COLUMN = 16
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def explanation(error: Exception) -> str:
    """One line that tells the user the cause."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    if isinstance(error, MemoryError):
        return "there isn't enough memory"
    if isinstance(error, GraphRewriteError):
        return str(error)
    return f"internal {type(error).__name__}: {error} (GRAPHREWRITE_DEBUG=1 shows where)"


def cell(entry: object) -> str:
    """A table's entry as text."""
    if entry is None:
        return ""
    if isinstance(entry, bool):
        return "yes" if entry else "no"
    if isinstance(entry, int):
        return f"{entry:,}"
    if isinstance(entry, float):
        return f"{entry:,.0f}" if 1e4 <= abs(entry) < 1e12 else f"{entry:.4g}"
    if isinstance(entry, np.ndarray):
        return " ".join(map(cell, entry.tolist()))
    return printable(str(entry))


def totals_of(report: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry for key, entry in report.items() if isinstance(entry, int | float | str)}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader such as `head` has left. The command goes on in silence, since it may have files to write."""
        self.quiet = True
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


class Terminal:
    def __init__(self) -> None:
        self._errors = _Console(stderr=True)
        self._console = _Console()
        self._pages = False

    def say(self, line: str) -> None:
        _write(self._console, [(printable(line), "")])

    def error(self, message: str) -> None:
        _write(self._errors, [(f"error: {printable(message)}", "red")])

    def json(self, document: object) -> None:
        _write(self._console, [(json.dumps(_as_json(document), indent=2), "")])

    def pairs(self, entries: Mapping[str, object]) -> None:
        width = max(map(len, entries), default=0)
        _write(self._console, [(f"{printable(key):<{width}}  {cell(entry)}", "") for key, entry in entries.items()])

    def table(self, rows: Sequence[Mapping[str, object]]) -> None:
        """Aligned columns, numbers to the right. Laid out here, since rich's Table takes a second for 1,000 rows."""
        headings = list(dict.fromkeys(key for row in rows for key in row))
        columns = [[printable(heading), *(cell(row.get(heading)) for row in rows)] for heading in headings]
        widths = [max(map(cell_len, column)) for column in columns]
        if self._console.is_terminal:
            widths = _squeezed(widths, self._console.width - 2 * len(widths))
        numeric = [any(isinstance(row.get(heading), int | float) for row in rows) for heading in headings]
        padded = [_fitted(*layout) for layout in zip(columns, widths, numeric, strict=True)]
        lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        if lines:
            is_long = self._pages and self._console.is_terminal and len(lines) >= self._console.height
            with self._console.pager() if is_long else nullcontext():
                _write(self._console, [(lines[0], "bold cyan"), ("\n".join(lines[1:]) + "\n", "")])

    def report(self, report: Mapping[str, Any], as_json: bool = False, table: str | None = "layers") -> None:
        """A report's table, then its totals and its notes."""
        if as_json:
            self.json(report)
            return
        self.table(report.get(table, []) if table else [])
        self.pairs(totals_of(report))
        for sentence in report.get("notes", []):
            self.say(f"note: {sentence}")

    @contextmanager
    def to_stderr(self, wanted: bool) -> Iterator[None]:
        """Keeps what is said meanwhile out of the JSON that follows."""
        usual = self._console
        self._console = self._errors if wanted else usual
        try:
            yield
        finally:
            self._console = usual

    @contextmanager
    def paging(self, wanted: bool) -> Iterator[None]:
        """Meanwhile, a table that is longer than the screen goes to the pager."""
        usual, self._pages = self._pages, wanted
        try:
            yield
        finally:
            self._pages = usual

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Shows the library's notes, and on a terminal its progress."""
        handler = _NoteHandler(self._errors)
        progress.LOG.addHandler(handler)
        progress.LOG.setLevel(logging.INFO)
        token = progress.TRACKER.set(self._track if sys.stderr.isatty() else None)
        try:
            yield
        finally:
            progress.TRACKER.reset(token)
            progress.LOG.removeHandler(handler)

    def _track(self, items: Iterable[Any], description: str, total: int | None) -> Iterable[Any]:
        from rich.markup import escape
        from rich.progress import track

        return track(items, escape(printable(description)), total, console=self._errors, transient=True)


class _NoteHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        label = "note" if record.levelno == logging.INFO else "warning"
        _write(self._console, [(f"{label}: {printable(record.getMessage())}", "yellow")])


def _write(console: Console, lines: Iterable[tuple[str, str]]) -> None:
    encodable = (
        (text.encode(console.encoding, "backslashreplace").decode(console.encoding), style) for text, style in lines
    )
    segments = [part for text, style in encodable for part in (Segment(text, Style.parse(style)), Segment.line())]
    console.print(Segments(segments), crop=False)


def _squeezed(widths: list[int], room: int) -> list[int]:
    """Narrows the widest columns until all fit."""
    limit = max(widths, default=0)
    while limit > NARROWEST_COLUMN and sum(min(width, limit) for width in widths) > room:
        limit = min(limit - 1, room)
    return [min(width, max(limit, NARROWEST_COLUMN)) for width in widths]


def _fitted(column: list[str], width: int, to_the_right: bool) -> list[str]:
    if max(map(len, column)) > width:
        column = list(map(shortened(column, width).__getitem__, column))
    paddings = ((text, " " * (width - cell_len(text))) for text in column)
    return [padding + text if to_the_right else text + padding for text, padding in paddings]


def _as_json(entry: object) -> object:
    """With only what JSON has. It has no infinity."""
    if isinstance(entry, Mapping):
        return {str(key): _as_json(item) for key, item in entry.items()}
    if isinstance(entry, list | tuple):
        return list(map(_as_json, entry))
    if isinstance(entry, np.generic):
        return _as_json(entry.item())
    if isinstance(entry, float):
        return entry if math.isfinite(entry) else str(entry)
    return entry if entry is None or isinstance(entry, int | str) else str(entry)
