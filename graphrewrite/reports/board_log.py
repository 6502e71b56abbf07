"""Sets the cycles that a board has printed beside a profile's modelled ones."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphrewrite.core.errors import check, in_file

_LINE = re.compile(r"layer +(\d{1,9}) +of +(\d{1,9}): +(\d{1,20}) +cycles(?: +(.*))?", re.IGNORECASE)
"""As examples/firmware prints it. A terminal may put a time stamp before it."""
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")
"""Colours, cursor movements and the padding of a serial line."""
_COMPARED_LETTERS = 40


def with_board_log(report: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The report with `measured_cycles`. Of several runs, a layer's least count has the fewest interrupts in it."""
    layers, counts = report["layers"], defaultdict(list)
    with in_file(path):
        for found in _LINE.finditer(_NOT_TEXT.sub("", path.read_text("utf-8-sig", "replace")).expandtabs(1)):
            number, total, cycles = map(int, found.groups()[:3])
            mismatch = "profile the model with the options that it was compiled with"
            check(number < total == len(layers), f"it has {total} layers, but the model has {len(layers)}: {mismatch}")
            name, printed = layers[number]["name"], found[4]
            # A terminal may cut a name short, or print the line ending as text after it.
            same = all(ours == theirs for ours, theirs in zip(_letters(name), _letters(printed or ""), strict=False))
            check(same, f"its layer {number} is {printed!r}, but the model's is {name!r}: {mismatch}")
            counts[number].append(cycles)
        check(counts, "it has no line such as `layer 0 of 9: 1234 cycles`")
        missing = [number for number in range(len(layers)) if number not in counts]
        check(not missing, f"it has no line for layer {min(missing, default=0)}, so it may be cut short")
        measured = [min(counts[number]) for number in range(len(layers))]
        check(any(measured), "every layer has 0 cycles, so the counter wasn't running")
    rows = [layer | _beside(layer, cycles) for layer, cycles in zip(layers, measured, strict=True)]
    return {**report, **_beside(report, sum(measured)), "layers": rows}


def _beside(row: Mapping[str, Any], cycles: int) -> dict[str, float]:
    modelled = row.get("modelled_cycles")
    return {"measured_cycles": cycles} | ({"measured_over_modelled": round(cycles / modelled, 3)} if modelled else {})


def _letters(name: str) -> str:
    """What survives a serial line and a terminal."""
    return re.sub(r"[^A-Za-z0-9]", "", name)[:_COMPARED_LETTERS]
