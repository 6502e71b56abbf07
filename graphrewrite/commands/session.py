"""What commands share: the open graph with its past, and the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from graphrewrite import api
from graphrewrite.core.engine import Rewrite
from graphrewrite.core.errors import RequestError
from graphrewrite.core.formats import NODE_COUNTERS
from graphrewrite.core.graph import NNGraph
from graphrewrite.reports.terminal import Terminal
from graphrewrite.samples import Samples


def nodes_in(path: Path) -> int | None:
    """How many nodes an ONNX or a TFLite file has. A layer may be several of them, and constants are no layers."""
    count = NODE_COUNTERS.loaded(path.suffix.lower())
    return count(path) if count and path.is_file() else None


@frozen
class Recipe:
    """How the open graph was quantized, so that it can be tuned and judged."""

    float_graph: NNGraph
    samples: Samples | tuple[()]
    settings: Mapping[str, Any]
    pixels: tuple[Sequence[float], Sequence[float]] | None = None
    """The mean and the std that go into the model, so that its images are raw."""


@frozen
class Snapshot:
    graph: NNGraph
    path: Path
    cause: str = ""
    """The command that made it."""
    steps: tuple[Rewrite, ...] = ()
    calibration: Recipe | None = None
    reports: Mapping[str, Mapping[str, Any]] = field(factory=dict)
    """The latest of each kind for this very graph, so that one build's figures never mix with another's."""

    @property
    def figures(self) -> dict[str, Any]:
        """All that has been measured, for `expect` and `draw`."""
        return {name: figure for report in self.reports.values() for name, figure in report.items()}


class Session:
    def __init__(self, terminal: Terminal | None = None, *, one_command: bool = False) -> None:
        self.out = terminal or Terminal()
        self.past: tuple[Snapshot, ...] = ()
        """From the graph as it was opened to the present one."""
        self.undone: tuple[Snapshot, ...] = ()
        self.history: list[str] = []
        """The commands that succeeded, as a script would have them."""
        self.line = ""
        self.script_depth = 0
        self.python_names: dict[str, Any] = {}
        self._one_command = one_command

    @property
    def present(self) -> Snapshot:
        if not self.past:
            raise RequestError("no model is open: use `open MODEL`")
        return self.past[-1]

    @property
    def graph(self) -> NNGraph:
        return self.present.graph

    @property
    def path(self) -> Path | None:
        return self.present.path if self.past else None

    @property
    def steps(self) -> list[Rewrite]:
        return [step for snapshot in self.past for step in snapshot.steps]

    def editable_graph(self) -> NNGraph:
        """A graph to rewrite in place and then `commit`. It is a copy wherever there could be an undo."""
        return self.graph if self._one_command else self.graph.copy()

    def open(self, graph: NNGraph, path: Path) -> None:
        self.past, self.undone = (Snapshot(graph, path, self.line),), ()

    def commit(self, graph: NNGraph, steps: tuple[Rewrite, ...] = (), calibration: Recipe | None = None) -> None:
        snapshot = Snapshot(graph, self.present.path, self.line, steps, calibration or self.present.calibration)
        self.past, self.undone = (*self.past, snapshot), ()

    def measured(self, kind: str, report: Mapping[str, Any]) -> None:
        self.past = (*self.past[:-1], evolve(self.present, reports={**self.present.reports, kind: report}))

    def save(self, path: Path, opset: int | None) -> None:
        api.save(self.graph, path, opset=opset)
        count = nodes_in(path)
        self.out.say(f"wrote {path}" + ("" if count is None else f", with {count} node{'s' * (count != 1)}"))

    @contextmanager
    def showing(self, graph: NNGraph) -> Iterator[None]:
        """Lets one command see another form of the present graph."""
        place, own = len(self.past) - 1, self.graph
        self.past = (*self.past[:place], evolve(self.present, graph=graph))
        try:
            yield
        finally:
            if len(self.past) > place and self.past[place].graph is graph:
                self.past = (*self.past[:place], evolve(self.past[place], graph=own), *self.past[place + 1 :])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        before = self.past, self.undone
        try:
            yield
        except BaseException:
            self.past, self.undone = before
            raise
