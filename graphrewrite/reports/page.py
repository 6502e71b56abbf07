"""The HTML report: one file that needs no network."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from graphrewrite.core.engine import Rewrite
from graphrewrite.core.graph import NNGraph
from graphrewrite.reports import describe, diagrams
from graphrewrite.reports.terminal import cell, totals_of

COST_MEASURES = ("instructions", "modelled_cycles", "cycles", "macs")
"""The first of these that a build's layers have is drawn as their cost."""
MOST_DB = 80.0

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["cell"] = cell


def html(graph: NNGraph, steps: Sequence[Rewrite], figures: Mapping[str, Any]) -> str:
    """`figures` may hold a build's report, and `qerror`'s rows under "errors"."""
    by_matcher: dict[str, list[tuple[int, Rewrite]]] = {}
    for number, step in enumerate(steps):
        by_matcher.setdefault(step.matcher, []).append((number, step))
    layers = figures.get("layers", [])
    errors = [
        row | {key: _plotted(row[key]) for key in ("alone_db", "accumulated_db")} for row in figures.get("errors", [])
    ]
    return _TEMPLATES.get_template("report.html").render(
        title=graph.name,
        headline=describe.headline(graph),
        data={"model": diagrams.of_model(graph), "rewrites": list(map(diagrams.of_rewrite, steps))},
        by_matcher=by_matcher,
        totals=totals_of(figures),
        notes=figures.get("notes", []),
        layers=layers,
        columns=list(dict.fromkeys(key for layer in layers for key in layer)),
        measure=next((key for key in COST_MEASURES if any(layer.get(key) for layer in layers)), None),
        buffers=figures.get("buffers", []),
        errors=errors,
        most_db=MOST_DB,
    )


def _plotted(decibels: float) -> float:
    return 0.0 if math.isnan(decibels) else min(max(decibels, 0.0), MOST_DB)
