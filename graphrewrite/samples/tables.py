"""Reads CSV files as spreadsheets, loggers and pandas save them."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, zip_longest
from pathlib import Path

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.progress import note
from graphrewrite.core.types import Array
from graphrewrite.samples.fitting import Fitter
from graphrewrite.samples.labels import LABEL_NAMES
from graphrewrite.samples.sources import reading

TABLE_SUFFIXES = {".csv", ".tsv"}
_TIMES = re.compile(r"time(stamp)?([ _]?[(\[]?([mnu]?s|sec|seconds)[)\]]?)?")
_ROW_NAMES = re.compile(rf"#|unnamed: 0|id|index|date|file|filename|{_TIMES.pattern}")
"""Headings of columns that tell rows apart, and hold no features."""
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
"""A spreadsheet's errors, such as #N/A and #DIV/0!, are cells."""
_GAP = re.compile(r"[-+]?(nan|inf)|n/?a|null|\?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+\N{MINUS SIGN}]?\d+)?", re.ASCII)
_AS_IN_PYTHON = str.maketrans(",\N{MINUS SIGN}", ".-")
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@frozen(eq=False)
class _Column:
    heading: str
    place: int
    """From 1."""
    cells: Sequence[str]
    lines: Sequence[int]

    @property
    def is_text(self) -> bool:
        return not any(map(_NUMBER.fullmatch, self.cells))

    def fault(self, cell: str, cause: str) -> ModelError:
        heading = f" ({self.heading})" if self.heading else ""
        return ModelError(f"line {self.lines[self.cells.index(cell)]}, column {self.place}{heading}: {cause}")


def read_table(path: Path, fitters: Sequence[Fitter]) -> dict[str, Array]:
    """The table as named arrays. A row is a sample, or the whole table is one, such as a window of a recording."""
    with reading(path):
        columns = _columns(path)
        by_heading = {column.heading.casefold(): column for column in columns}
        names = [fitter.value.name for fitter in fitters]
        if all(name.casefold() in by_heading for name in names) and (len(names) > 1 or fitters[0].value.size == 1):
            features = [by_heading[name.casefold()] for name in names]
            arrays = dict(zip(names, _numbers(features).T, strict=True))
        else:
            check(len(names) == 1, f"the model has the inputs {names}, so the table needs a column for each")
            features = _features(columns, fitters[0])
            arrays = {names[0]: _numbers(features)}
        taken = set(features)
        rest = [column for column in columns if column not in taken and not _names_rows(column)]
        for column in [column for column in rest if column.heading.lower() in LABEL_NAMES] or rest:
            name = "label" if len(rest) == 1 else column.heading
            if name not in arrays:
                numeric = all(map(_NUMBER.fullmatch, column.cells))
                arrays[name] = _numbers([column])[:, 0] if numeric else np.array(column.cells)
        return arrays


def _features(columns: Sequence[_Column], fitter: Fitter) -> list[_Column]:
    """The columns that fill the input. A column of numbers is left out only for its heading."""
    rows = len(columns[0].cells)
    numeric = [column for column in columns if not column.is_text]
    # Beside x, a column y may be an axis of a sensor. Beside z too, it is one.
    headings = {column.heading.lower() for column in columns}
    labels = LABEL_NAMES - ({"y"} if "x" in headings else set())
    unlabelled = [column for column in numeric if column.heading.lower() not in labels]
    features = [column for column in unlabelled if not _names_rows(column)]
    timed = [column for column in unlabelled if not _names_rows(column) or _TIMES.fullmatch(column.heading.lower())]
    without_y = [column for column in features if column.heading.lower() != "y" or "z" in headings]
    for choice in (features, timed, without_y):
        if choice and (fitter.holds_one((len(choice),)) or fitter.holds_one((rows, len(choice)))):
            if len(choice) > len(features):
                note(f"the time is taken as a feature, since input {fitter.value} needs one more")
            return choice
    hint = "; head the labels `label`, and row numbers `id`" if len(features) > 1 else ""
    raise ModelError(f"it has {rows} rows of {len(features)} features, which don't fill input {fitter.value}{hint}")


def _names_rows(column: _Column) -> bool:
    return bool(_ROW_NAMES.fullmatch(column.heading.lower()))


def _columns(path: Path) -> list[_Column]:
    check(path.stat().st_size <= limits.MAX_TABLE_BYTES, f"it is past the limit of {limits.MAX_TABLE_BYTES} bytes")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        filled = [line for line in lines if re.search(r"\d", line)]
        check(filled, "it holds no samples")
        typical = [re.sub(r'"[^"]*"', "x", line.strip()) for line in filled[len(filled) // 2 :][:20]]
        common = (mark for mark in "\t;|, " if 2 * sum(mark in line for line in typical) > len(typical))
        separator = next(common, ",")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        # Whole numbers, such as pixels, repeat, so equal cells share one string.
        kept = str if "." in "".join(typical) else sys.intern
        rows = {reader.line_num: [*map(kept, map(str.strip, row))] for row in reader}  # noqa: B035
    except UnicodeError as error:
        raise ModelError("it isn't UTF-8 text: save it as CSV in UTF-8") from error
    except csv.Error as error:
        raise ModelError(f"line {reader.line_num}: {error}") from error
    comments = {line: row for line, row in rows.items() if _is_comment(row)}
    rows = {line: row for line, row in rows.items() if any(row) and line not in comments}
    headings = _take_headings(rows)
    width = max(len(row) for row in rows.values())
    if not headings and (above := comments.get(min(rows) - 1)):  # numpy writes the headings as a comment.
        words = [above[0].lstrip("# ") or "#", *above[1:]][separator == " " and above[0] == "#" :]
        headings = words if len(words) == width else []
    if len(headings) == width - 1 > 0 and all(row[-1] for row in rows.values()):
        # R leaves out the heading of its row numbers. Any other missing heading could be any column's.
        counts = [row[0] for row in rows.values()] == [str(number + 1) for number in range(len(rows))]
        check(counts, f"it has {width} columns, but {len(headings)} headings")
        headings = ["index", *headings]
    check(width * len(rows) <= limits.MAX_TABLE_BYTES, "its rows have very different lengths")
    headings += [""] * width
    cells = zip_longest(*rows.values(), fillvalue="")
    numbers = list(rows)
    columns = [_Column(headings[at], at + 1, column, numbers) for at, column in enumerate(cells) if any(column)]
    if any(headings) and not columns[0].heading:  # pandas and R leave the heading of the row names empty.
        columns[0] = evolve(columns[0], heading="index")
    for column in columns:
        last = column.cells[-1]
        if last.lower().rstrip(":") in _SUMMARIES and column.cells.count(last) == 1 < len(rows):
            raise ModelError(f"line {numbers[-1]}: {last!r} seems to sum up the rows above it: delete that row")
    return columns


def _is_comment(row: Sequence[str]) -> bool:
    """A word such as #ff0000 or #12 before numbers is a sample's label or name."""
    names_a_sample = len(row) > 1 and re.fullmatch(r"#\w+", row[0]) and _NUMBER.fullmatch(row[1])
    return bool(row and _COMMENT.match(row[0]) and not names_a_sample)


def _take_headings(rows: dict[int, list[str]]) -> list[str]:
    """Removes the titles and the headings above the first sample, and returns the headings."""
    width = max((sum(map(bool, row)) for row in rows.values()), default=0)
    headings: list[str] = []
    tallies: dict[int, Counter[str]] = {}

    def is_unique(at: int, cell: str) -> bool:
        if at not in tallies:
            tallies[at] = Counter(row[at] for row in rows.values() if at < len(row))
        return tallies[at][cell] == 1

    for line, row in list(rows.items()):
        filled = [cell for cell in row if cell]
        numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
        counts = len(numbers) > 2 and numbers == list(map(str, range(len(numbers)))) and not headings and len(rows) > 1
        is_title = not _NUMBER.fullmatch(filled[0]) and 2 * len(filled) <= width
        # A class may be called "target" too, but then other rows have it.
        heads_labels = any(
            cell[1:] and cell.lower() in LABEL_NAMES and is_unique(at, cell) for at, cell in enumerate(row)
        )
        if all(map(_GAP.fullmatch, filled)) or (numbers and not (is_title or counts or heads_labels)):
            return headings
        if counts:
            note(f"line {line} counts from 0, so it is taken as the headings, as pandas writes them")
        if not is_title and not headings:
            headings = row
        del rows[line]
    raise ModelError("it holds no samples")


def _numbers(columns: Sequence[_Column]) -> Array:
    """Rows by columns. The decimal mark is a point or a comma, but the same throughout."""
    for column in columns:
        for cell in filterfalse(_NUMBER.fullmatch, column.cells):
            raise column.fault(cell, f"{cell!r} is not a number" if cell else "it is empty")
    texts = [" ".join(column.cells) for column in columns]
    if commas := [column for column, text in zip(columns, texts, strict=True) if "," in text]:
        cells = [cell for column in commas for cell in column.cells if "," in cell]
        if any("." in text for text in texts) or all(map(_THOUSANDS.fullmatch, cells)):
            raise commas[0].fault(cells[0], f"{cells[0]!r} may have a thousands separator: save it without")
    return np.stack([np.array(text.translate(_AS_IN_PYTHON).split(), float) for text in texts], 1)
