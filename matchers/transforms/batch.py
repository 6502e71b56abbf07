"""Changes the batch size of a model whose shapes are all fixed, by following the batch through it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.core.executor import run
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.matcher import Faithfulness
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.specializing import batches_of, specialized, symbols_of
from graphrewrite.core.terminals import InputParameters, constant_like
from graphrewrite.core.transform import transform
from graphrewrite.core.types import Array, Shape
from graphrewrite.core.unsupported import refuse_opaque
from graphrewrite.core.verify import difference
from graphrewrite.matchers.building import raised
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.axes import with_length
from graphrewrite.ops.movement import (
    ConcatParameters,
    ExpandParameters,
    ReshapeParameters,
    SliceParameters,
    SplitParameters,
    reshape,
)
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.resize import ResizeParameters


class BatchAxis(NamedTuple):
    """Where a tensor has its batch: on this axis, which runs through all the samples `rounds` times."""

    axis: int
    rounds: int = 1


@transform
def set_batch_size(graph: NNGraph, size: int) -> NNGraph:
    """Makes the model take this many samples at once. One that would mix them up is refused."""
    if size < 1 or not graph.inputs or not graph.inputs[0].rank or not graph.inputs[0].size:
        raise RequestError("a batch size must be at least 1, and the model's first input needs an axis for it")
    batches = {name: 1 for name in batches_of(graph.inputs) if symbols_of(graph.inputs)[name].usual == 1}
    if batches.keys().isdisjoint(batches_of(graph.inputs[:1])):
        return _rebatched(graph, size)
    if batches.keys() == symbols_of(graph.inputs).keys():
        # Many files that leave the batch open have it at 1 in a reshape or a state, which must follow too.
        with suppress(ModelError, RequestError):
            return _rebatched(specialized(graph, batches), size)
    return specialized(graph, dict.fromkeys(batches_of(graph.inputs[:1]), size))


def _rebatched(graph: NNGraph, size: int) -> NNGraph:
    if size == graph.inputs[0].shape[0]:
        return graph.copy()
    refuse_opaque(graph)
    batching = _Batching(graph, size)
    drafts = graph.redraft(batching.translate)
    states = [State(drafts[s.read], drafts[s.write], batching.resized(s.initial, s.read)) for s in graph.states]
    batched = graph.rebuilt(drafts, states=states)
    batching.check(batched)
    return batched


class _Batching:
    def __init__(self, graph: NNGraph, size: int) -> None:
        self.graph, self.old, self.new = graph, graph.inputs[0].shape[0], size
        self.places: dict[Value, BatchAxis] = {}

    def translate(self, node: Parameters, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        results = self.graph.results(node)
        if isinstance(node, InputParameters) and self.old in results[0].shape:
            self.places[results[0]] = BatchAxis(results[0].shape.index(self.old))
            return node.but(type=node.type.with_shape(self._grown(results[0].shape, self.places[results[0]]))).apply()
        x = next((value for value in self.graph.operands(node) if value in self.places), None)
        if x is None:
            return None
        place = self.places[x]
        stacks = isinstance(node, ConcatParameters | SplitParameters) and node.axis == place.axis == 0
        if stacks or isinstance(node, Recurrent):
            place = BatchAxis(1)
        operands = tuple(map(partial(self._aligned, x.rank, place), self.graph.operands(node), operands))
        drafts = self._adapted(node, x, results[0]).apply(*self._matched(node, x.rank, place, operands))
        for before, after in zip(results, drafts, strict=True):
            changed = [axis for axis, length in enumerate(before.shape) if length != after.shape[axis]]
            if len(changed) != 1 or after.size * self.old != before.size * self.new:
                raise ModelError("it mixes the samples of a batch, or picks from them")
            self.places[before] = (
                self._after_reshape(x, before.shape)
                if isinstance(node, ReshapeParameters)
                else BatchAxis(changed[0], place.rounds)
            )
        return drafts

    def _aligned(self, rank: int, place: BatchAxis, before: Value, after: Value) -> Value:
        """A reshape can't tell which of two neighbouring axes of length 1 is the batch, but its reader can."""
        own = self.places.get(before, place)
        first, last = sorted([own.axis, place.axis])
        ambiguous = first < last < rank == before.rank and math.prod(before.shape[first : last + 1]) == 1
        return reshape(after, self._grown(before.shape, place)) if ambiguous else after

    def _grown(self, shape: Shape, place: BatchAxis) -> Shape:
        return with_length(shape, place.axis, shape[place.axis] // self.old * self.new)

    def _after_reshape(self, x: Value, shape: Shape) -> BatchAxis:
        """The batch keeps its place in memory. An axis that is just the batch is preferred to one that has more."""
        place = self.places[x]
        rounds = math.prod(x.shape[: place.axis]) * place.rounds
        starts = [(axis, math.prod(shape[:axis])) for axis in range(len(shape))]
        fitting = [
            BatchAxis(a, rounds // start)
            for a, start in starts
            if not rounds % start and not start * shape[a] % (rounds * self.old)
        ]
        if not fitting:
            raise ModelError("it spreads the batch over several axes")
        return min(fitting, key=lambda found: shape[found.axis] != self.old)

    def _adapted(self, node: Parameters, x: Value, y: Value) -> Parameters:
        """The node with the new batch size in the shapes that it holds."""
        place = self.places[x]
        if isinstance(node, ReshapeParameters):
            return node.but(shape=self._grown(y.shape, self._after_reshape(x, y.shape)))
        if isinstance(node, ExpandParameters | ResizeParameters):
            return node.but(shape=self._grown(y.shape, BatchAxis(place.axis + y.rank - x.rank)))
        if isinstance(node, SliceParameters) and node.sizes[place.axis] == x.shape[place.axis]:
            kept = sum(length > 1 for length in node.sizes[: place.axis])
            shape = node.shape and self._grown(node.shape, BatchAxis(min(place.axis, _axis_after(node.shape, kept))))
            return node.but(sizes=self._grown(node.sizes, place), shape=shape)
        return node

    def _matched(self, node: Parameters, rank: int, place: BatchAxis, operands: tuple[Value, ...]) -> list[Value]:
        """The operands, with constants that stand beside each sample, such as initial states, repeated for each."""
        axis, matched = place.axis, list(operands)
        for port, value in enumerate(self.graph.operands(node)):
            beside = isinstance(node, ConcatParameters) or (isinstance(node, Recurrent) and 4 <= port < 4 + node.states)
            per_sample = isinstance(node, Elementwise) and value.rank <= rank and raised(value.shape, rank)[axis] > 1
            if value.data is not None and (beside or per_sample):
                data = value.data.reshape(raised(value.shape, rank))
                matched[port] = constant_like(value, self._samples(data, place))
        return matched

    def _samples(self, array: Array, place: BatchAxis) -> Array:
        """The array with its samples repeated or left out, as far as the new size needs."""
        before, after = array.shape[: place.axis], array.shape[place.axis + 1 :]
        split = array.reshape(*before, place.rounds, self.old, -1)
        return split.take(np.arange(self.new) % self.old, -2).reshape(*before, -1, *after)

    def resized(self, array: Array, like: Value) -> Array:
        return self._samples(array, self.places[like]) if like in self.places else array

    def check(self, batched: NNGraph) -> None:
        """Shapes don't show a softmax or a norm across samples, but a run beside other samples does."""
        graph = self.graph
        inputs, others = random_inputs(graph), random_inputs(batched, seed=1)
        for value, array, other in zip(graph.inputs, inputs, others, strict=True):
            first = (slice(None),) * self.places[value].axis + (0,) if value in self.places else ...
            other[first] = array[first]
        for name, value, alone, among in zip(
            graph.output_names, graph.outputs, run(graph, inputs), run(batched, others), strict=True
        ):
            if place := self.places.get(value):
                rows = math.prod(value.shape[: place.axis]) * place.rounds
                alone, among = alone.reshape(rows, self.old, -1)[:, 0], among.reshape(rows, self.new, -1)[:, 0]
            if difference(alone, among, value.type, Faithfulness.ONE_STEP):
                raise ModelError(f"output {name!r} of one sample depends on the other samples of its batch")


def _axis_after(shape: Shape, long_axes: int) -> int:
    """The axis that follows so many axes longer than 1."""
    return next(axis for axis in range(len(shape) + 1) if sum(length > 1 for length in shape[:axis]) == long_axes)
