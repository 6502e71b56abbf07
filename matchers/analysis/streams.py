"""Finds the layers that can work on a sliding window's new columns alone, and the columns that must be kept."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.matchers.analysis.sliding import MovingValues, Recurrence, Sliding, recurrence, sliding
from graphrewrite.ops.conversion import DequantizeParameters


class Signal(NamedTuple):
    """A value that moves with the window. Columns count from the window's start."""

    axis: int
    rate: Fraction
    """How many columns it moves in a run. At 3/2, it has moved by 3 after two runs."""
    steady: range
    """The columns that no padding reaches, and so keep their values as they move."""


class Streams:
    """The plan for a graph whose `inputs` move."""

    def __init__(self, graph: NNGraph, inputs: Mapping[Value, Signal], carry: bool) -> None:
        self.graph, self.carry = graph, carry
        self.signals = dict(inputs)
        self.streamed: dict[Parameters, Sliding] = {}
        self.stops: dict[Parameters, str] = {}
        """Why each layer that could have had moving operands works on whole windows."""
        self.given: dict[Value, range] = {}
        """The columns that the model gives of each output that moves."""
        self.read: dict[Value, range] = {}
        """The columns of each signal that a run reads."""
        self._relied_on: dict[Value, range] = {}
        """Those, and the columns that earlier runs made them from."""
        self._constants: set[Value] = set()
        for node in graph.order():
            self._follow(node)
        self._start_from_the_ends()
        for node in reversed(graph.layers()):
            self._demand(node)

    def carries(self, node: Parameters) -> Recurrence | None:
        return recurrence(node) if self.carry else None

    def _sequence(self, node: Parameters) -> Value:
        """The result that has a column for each step, if any has."""
        return self.graph.results(node)[ports.output if (ports := recurrence(node)) else 0]

    def made(self, node: Parameters) -> range:
        """The columns of a streamed layer's results that a run computes."""
        if (first := self._sequence(node)) not in self.signals:
            return range(1)
        signal, read = self.signals[first], self._hull(self.read, node)
        newest = range(read.stop - signal.rate.numerator, read.stop)
        if self.carries(node):
            return newest
        # History is kept as integers, which are smaller, and which the next layer's integer form needs.
        return read if len(read) < len(newest) or isinstance(node, DequantizeParameters) else newest

    def _follow(self, node: Parameters) -> None:
        operands, results = self.graph.operands(node), self.graph.results(node)
        if node.evaluable and self._constants.issuperset(operands):
            self._constants.update(results)
        elif results and any(x in self.signals for x in operands):
            axes = tuple(self.signals[x].axis if x in self.signals else None for x in operands)
            try:
                self._slide(node, MovingValues(operands, results, axes))
            except Declined as declined:
                self.stops[node] = str(declined)

    def _slide(self, node: Parameters, site: MovingValues) -> None:
        moving = [self.signals[x] for x in site.operands if x in self.signals]
        first = self._sequence(node)
        if ports := recurrence(node):
            require(self.carry, "its state starts anew with each window (carry=true keeps it)")
            require(ports.forward and site.axes[ports.sequence] == 0, "it doesn't run forward in time")
            require(moving[0].rate.denominator == 1, f"it needs {moving[0].rate.denominator} times the frames")
            others = [x for port, x in enumerate(site.operands) if port != ports.sequence]
            require(all(x.data is not None for x in others), "its weights or first state aren't constants")
            # An endless signal has no padding at its end, so the newest steady column counts as the last.
            lag = site.operands[ports.sequence].shape[0] - moving[0].steady.stop
            found = Sliding(0, lambda operands, _: node.apply(*operands), offset=-lag)
        else:
            found = sliding(node, site)
        is_known = all(x in self.signals or x in self._constants for x in site.operands)
        require(is_known, "another operand depends on the whole window, or on another input")
        require(len({signal.rate for signal in moving}) == 1, "its operands move at different rates")
        require(not any(y.per_channel for y in site.results), "it has several scales")
        common = range(max(s.steady.start for s in moving), min(s.steady.stop for s in moving))
        length = 1 if found.axis is None else first.shape[found.axis]
        steady = found.made_from(common, length)
        require(steady, "all of its results depend on padding")
        self.streamed[node] = found
        if found.axis is not None and length > 1:
            rate = moving[0].rate / found.stride
            sequences = [first] if self.carries(node) else site.results
            self.signals |= dict.fromkeys(sequences, Signal(found.axis, rate, steady))

    def _start_from_the_ends(self) -> None:
        for value in self.graph.outputs:
            if signal := self.signals.get(value):
                newest = signal.steady[-signal.rate.numerator :]
                self.given[value] = newest
            self._need(value, self.given.get(value), self.given.get(value))

    def _demand(self, node: Parameters) -> None:
        """Decides whether a layer streams, now that its users have, and passes on what it needs."""
        read = relied_on = None
        first = self._sequence(node)
        others = [y for y in self.graph.results(node) if y is not first]
        if node in self.streamed and first in self.signals:
            signal = self.signals[first]
            if self.carries(node) and any(map(self.graph.uses, others)):
                end = first.shape[0]
                self._need(first, range(end - 1, end), range(end - 1, end))
            wanted = self._hull(self._relied_on, node)
            wanted = range(min(wanted.start, self.made(node).start), wanted.stop)
            if wanted.start < signal.steady.start or wanted.stop > signal.steady.stop:
                del self.streamed[node]
                self.stops[node] = "its results at the window's edge depend on padding"
            else:
                read = self.streamed[node].read_by(self.made(node))
                relied_on = read if self.carries(node) else self.streamed[node].read_by(wanted)
        elif node in self.streamed:
            read = relied_on = self.streamed[node].read_by(range(1))
        for value in self.graph.operands(node):
            self._need(value, read, relied_on)

    def _need(self, value: Value, read: range | None, relied_on: range | None) -> None:
        """None stands for the whole window."""
        if signal := self.signals.get(value):
            for table, columns in ((self.read, read), (self._relied_on, relied_on)):
                wanted = columns or range(value.shape[signal.axis])
                table[value] = _joined([wanted, table.get(value, wanted)])

    def _hull(self, table: Mapping[Value, range], node: Parameters) -> range:
        return _joined([table[y] for y in self.graph.results(node) if y in table])


def _joined(ranges: list[range]) -> range:
    return range(min(columns.start for columns in ranges), max(columns.stop for columns in ranges))
