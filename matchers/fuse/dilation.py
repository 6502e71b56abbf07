"""A dilated convolution, recognised from a plain one between space-to-batch and batch-to-space.

Exporters write those two in many ways, so they are recognised by where they put each element.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain, Link
from graphrewrite.core.executor import evaluate
from graphrewrite.core.matcher import Declined, Examples, Matcher, require
from graphrewrite.core.node import Value, drafts_behind
from graphrewrite.core.patterns import AnyOf, Op, Rest
from graphrewrite.core.types import INT64, Array, Layout, QRec, Shape, TensorType
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.movement import Movement, PadParameters, Pads, pad, reshape, sliced, transpose

MOST_TRACED = 2**24
"""The most elements that a tensor may have, since the rule traces where each one goes."""
_MOVES = (Movement, PadParameters, CompositeParameters)


class Batching(NamedTuple):
    """A tensor in this layout, with this border, has each phase of these blocks in a sample of its own."""

    layout: Layout
    shape: Shape
    blocks: Shape
    pads: Pads


class _Moves(Chain):
    """It takes a composite layer for the steps that it is made of."""

    def entry(self, result: Value, operands: tuple[Value, ...]) -> int | None:
        node = result.node
        steps = [(node, operands)]
        if isinstance(node, CompositeParameters):
            steps = [(step, node.body.operands(step)) for step in node.body.computing]
        moves = all(isinstance(step, Movement | PadParameters) and len(inputs) == 1 for step, inputs in steps)
        return 0 if moves and steps and all(value.data is not None for value in operands[1:]) else None

    def summary(self, links: Sequence[Link]) -> list[Link]:
        def steps(link: Link) -> list[Link]:
            if not isinstance(link.node, CompositeParameters):
                return [link]
            drafts = drafts_behind(link.node.spelled_out(*link.operands))
            return [Link(draft.node, draft.operands, 0) for draft in reversed(drafts)]

        return [step for link in links for step in steps(link)]


def _numbered(shape: Shape) -> Array:
    """A tensor whose elements are numbered from 1 on, which leaves 0 for padding."""
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


def _traced(links: Sequence[Link]) -> Array:
    """For each element after a chain, the number of the one before it that it is."""
    places = _numbered(links[-1].x.shape)
    for link in reversed(links):
        require(not (isinstance(link.node, PadParameters) and link.node.value), "a border isn't zero")
        before = TensorType(places.shape, INT64)
        after = link.node.infer(before)
        if not isinstance(after, TensorType) or after.size > MOST_TRACED:
            raise Declined(f"{link.node} has several results, or is too large to follow")
        (places,) = evaluate(link.node, QRec((before,), (after,)), [places])
    return places


def _batchings(batched: Array, shape: Shape) -> Iterator[Batching]:
    """The ways in which these numbers, channels last, are the space-to-batch of a tensor of this shape."""
    samples, *lengths, channels = batched.shape
    for layout in Layout:
        plain = _numbered(shape).transpose(layout.perm_to(Layout.NHWC, len(shape)))
        if plain.ndim == batched.ndim - 1 and 1 in lengths:
            plain = np.expand_dims(plain, 1 + lengths.index(1))
        phases = samples // len(plain)
        if plain.ndim != batched.ndim or plain.shape[-1] != channels or phases * len(plain) != samples:
            continue
        divisors = [block for block in range(1, phases + 1) if not phases % block]
        for blocks in product(divisors, repeat=len(lengths)):
            if math.prod(blocks) == phases and (pads := _border(_to_space(batched, blocks), plain)):
                yield Batching(layout, plain.shape, blocks, pads)


def _to_space(batched: Array, blocks: Shape) -> Array:
    rank, (_, *lengths, channels) = len(blocks), batched.shape
    interleaved = [axis for spatial in range(rank) for axis in (rank + 1 + spatial, spatial)]
    space = batched.reshape(*blocks, -1, *lengths, channels).transpose(rank, *interleaved, 2 * rank + 1)
    return space.reshape(-1, *np.multiply(lengths, blocks), channels)


def _border(padded: Array, plain: Array) -> Pads | None:
    before = np.array(np.unravel_index(np.argmax(padded == 1), padded.shape))
    after = np.array(padded.shape) - plain.shape - before
    if after.min() < 0 or not np.array_equal(padded, np.pad(plain, np.stack([before, after], 1))):
        return None
    return tuple(zip(before[1:-1].tolist(), after[1:-1].tolist(), strict=True))


class FuseDilation(Matcher):
    """A convolution of each phase of an image by itself, with the results interleaved again, is a dilated one."""

    group = "fuse"
    _layer = Op(ConvParameters, _Moves(_MOVES, "x", "before", 1, 6), Rest("weights"), name="layer", result="phases")
    pattern = AnyOf(_Moves(_MOVES, _layer, "after", 2, 6), _Moves(CompositeParameters, _layer, "after", 1, 1))

    def replace(
        self,
        x: Value,
        before: Sequence[Link],
        layer: ConvParameters,
        weights: Sequence[Value],
        phases: Value,
        after: Sequence[Link],
    ) -> Value:
        y = after[0](after[0].x)
        require(min(x.rank, y.rank) > 2 and phases.shape[0] > x.shape[0] == y.shape[0], "no phases are batched")
        require(max(layer.strides) == 1, "the convolution has a stride")
        require(min(x.size, y.size) > 0 and max(x.size, phases.size) <= MOST_TRACED, "it is too large to follow")
        # Where each of the convolution's results ends up, by its number.
        destinations = np.zeros(phases.size + 1, np.int64)
        destinations[places := _traced(after)] = _numbered(y.shape)
        require(places.all(), "the result gets a border")
        sources = _batchings(layer.to_last(_traced(before)), x.shape)
        targets = _batchings(layer.to_last(destinations[1:].reshape(phases.shape)), y.shape)
        for source, target in product(sources, targets):
            pads = np.array(source.pads) + np.array(layer.pads) * np.array(source.blocks)[:, None] - target.pads
            if source.blocks == target.blocks and pads.min() >= 0:
                dilations = tuple(np.multiply(layer.dilations, source.blocks).tolist())
                dilated = layer.but(dilations=dilations, pads=tuple(map(tuple, pads.tolist())))
                last = reshaped(transposed(x, source.layout.perm_to(Layout.NHWC, x.rank)), source.shape)
                result = dilated(transposed(last, Layout.NHWC.perm_to(layer.layout, last.rank)), *weights)
                return reshaped(transposed(result, layer.layout.perm_to(target.layout, result.rank)), y.shape)
        raise Declined("the elements are not moved as space-to-batch and batch-to-space move them")

    def examples(self, build: Builder) -> Examples:
        padded = pad(build.input(1, 7, 8, 3), [(0, 0), (2, 3), (3, 1), (0, 0)])
        phases = reshape(transpose(reshape(padded, [1, 6, 2, 4, 3, 3]), [2, 4, 0, 1, 3, 5]), [6, 6, 4, 3])
        results = conv(phases, build.weights(5, 3, 2, 3), build.weights(5), layout=Layout.NHWC)
        space = reshape(transpose(reshape(results, [2, 3, 1, 4, 3, 5]), [2, 3, 0, 4, 1, 5]), [1, 8, 9, 5])
        yield sliced(space, slice(None), slice(7), slice(8))
