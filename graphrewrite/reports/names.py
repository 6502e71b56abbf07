"""Shortens the names of layers so that they can still be told apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

_PART = re.compile(r"(?:[^\W\d_]{1,16}|\d{1,16})[\W_]{0,4}|[\W_]{1,16}")
"""A word or a number, with the punctuation after it."""
MOST_PARTS = 64


def shortened(names: Iterable[str], width: int) -> dict[str, str]:
    """Each name in at most `width` characters. The parts that tell least about which one it is give way to "…"."""
    parts = {name: _PART.findall(name) for name in names}
    counts = Counter(part for each in parts.values() for part in set(each))
    # Names with the same beginning share a branch. A part is telling where the branch forks.
    branches: list[defaultdict[str, int]] = [defaultdict(lambda: len(branches))]
    paths: dict[str, list[int]] = {}
    for name, each in parts.items():
        paths[name] = path = [0]
        for part in each:
            path.append(branches[path[-1]][part])
            if path[-1] == len(branches):
                branches.append(defaultdict(lambda: len(branches)))

    def short(name: str) -> str:
        worth = [
            (len(branches[at]) > 1, any(map(str.isdigit, part)), -counts[part])
            for part, at in zip(parts[name], paths[name], strict=False)
        ]
        return _best_parts(parts[name], sorted(range(len(worth)), key=lambda i: (worth[i], i), reverse=True), width)

    return {name: name if len(name) <= width else short(name) for name in parts}


def _best_parts(parts: Sequence[str], best_first: Sequence[int], width: int) -> str:
    def joined(places: list[int]) -> str:
        gaps = zip([-1, *places], [*places, len(parts)], strict=True)
        return "".join("…" * (at > last + 1) + "".join(parts[at : at + 1]) for last, at in gaps)

    kept: list[int] = []
    for place in best_first[:MOST_PARTS]:
        if len(joined(more := sorted([*kept, place]))) <= width:
            kept = more
        elif not kept:
            return f"…{parts[place][: width - 2]}…"
    return joined(kept)
