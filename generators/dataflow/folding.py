"""Chooses how much each layer does in a cycle: the least hardware that meets a number of cycles for each frame."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from attrs import evolve

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.elimination import Factor, minimize
from graphrewrite.generators.dataflow.layers.arithmetic import WithWeights
from graphrewrite.generators.dataflow.layers.base import MAX_WORD_BITS, Element, Folding, Stream, StreamLayer
from graphrewrite.generators.dataflow.layers.movement import WidthConverter
from graphrewrite.generators.dataflow.resources import Resources
from graphrewrite.matchers.analysis.ranges import Range

MAX_MAC_LANES = 2**14
"""The most MAC lanes of one layer, since synthesis tools take too long to unroll more."""
MAX_CYCLES = 2**31 - 1
"""The generated loops count in an `int`."""
USUAL_DEPTH = 8
"""FIFOs are sized after folding, which prices each at this depth."""


class Estimator(Hashable, Protocol):
    """What a back end's hardware takes."""

    def layer(self, layer: StreamLayer, folding: Folding) -> tuple[Resources, int]:
        """A layer's resources and its latency."""

    def fifo(self, depth: int, bits: int) -> Resources: ...


class Option(NamedTuple):
    """One way to build a layer."""

    layer: StreamLayer
    folding: Folding
    cycles: int
    cost: Resources
    latency: int
    """The cycles from a pass to the one in which its word enters the FIFO."""
    lanes: tuple[int, int]

    @classmethod
    def of(cls, layer: StreamLayer, folding: Folding, estimator: Estimator) -> "Option":
        return cls(layer, folding, layer.cycles(folding), *estimator.layer(layer, folding), layer.lanes(folding))

    @property
    def mac_lanes(self) -> int:
        return self.layer.mac_lanes(self.folding)


Price = Callable[[Resources, int], float]
"""Gives the price of some resources and a number of MAC lanes."""


def lanes_then_area(cost: Resources, mac_lanes: int) -> float:
    return mac_lanes * 2.0**30 + cost.area


def _buildable(layer: StreamLayer, folding: Folding) -> bool:
    sides = zip((layer.inputs, layer.outputs), layer.lanes(folding), strict=True)
    narrow = all(lanes * stream.wire.bits <= MAX_WORD_BITS for streams, lanes in sides for stream in streams)
    return narrow and layer.mac_lanes(folding) <= MAX_MAC_LANES and layer.cycles(folding) <= MAX_CYCLES


def _pinned(layers: Sequence[StreamLayer], pins: Mapping[str, tuple[int, int]]) -> dict[StreamLayer, Folding]:
    """A name is a layer's in the report, or that of a layer of the model whose weights it has."""
    by_name: dict[str, StreamLayer] = {
        source: layer for layer in layers if isinstance(layer, WithWeights) for source in layer.sources
    }
    by_name |= {layer.name: layer for layer in layers}
    for name in pins:
        if name not in by_name:
            raise unknown("streaming layer", name, by_name)
    return {by_name[name]: Folding(*folding) for name, folding in pins.items()}


class Choices:
    """All the ways to build each layer of a design."""

    def __init__(
        self, layers: Sequence[StreamLayer], pins: Mapping[str, tuple[int, int]], estimator: Estimator
    ) -> None:
        self.estimator = estimator
        self._pins = _pinned(layers, pins)
        self._options = {layer: self._options_of(layer) for layer in layers}
        readers = {stream: layer for layer in layers for stream in layer.inputs}
        self._links = [
            (layer, stream, readers[stream]) for layer in layers for stream in layer.outputs if stream in readers
        ]

    def _options_of(self, layer: StreamLayer) -> list[Option]:
        foldings = [folding for folding in layer.foldings() if _buildable(layer, folding)]
        if not foldings:
            raise RequestError(f"layer {layer.name!r} is too large to stream")
        if (pin := self._pins.get(layer)) and pin not in foldings:
            pes, simds = (", ".join(map(str, sorted(set(side)))) for side in zip(*foldings, strict=True))
            raise RequestError(
                f"layer {layer.name!r} can't have PE {pin.pe} with SIMD {pin.simd}: "
                f"PE is one of {pes}, and SIMD one of {simds}"
            )
        return [Option.of(layer, folding, self.estimator) for folding in ([pin] if pin else foldings)]

    @property
    def intervals(self) -> list[int]:
        """The cycles for each frame that a design can have, least first."""
        least = max(min(option.cycles for option in options) for options in self._options.values())
        return sorted({o.cycles for options in self._options.values() for o in options if o.cycles >= least})

    def best(self, cycles: int, price: Price) -> list[Option]:
        """The cheapest layers that take at most so many cycles, with the width converters that they need.

        A converter is never slower than both of its neighbours, so it adds only to the price.
        """
        self._check_reachable(cycles)
        lanes: dict[tuple[StreamLayer, int], tuple[int, ...]] = {}
        by_lanes: dict[tuple[StreamLayer, tuple[int, int]], Option] = {}
        factors = []
        for layer, options in self._options.items():
            fast = [option for option in options if option.cycles <= cycles]
            for side in (0, 1):
                lanes[layer, side] = tuple(sorted({option.lanes[side] for option in fast}))
            costs = np.full((len(lanes[layer, 0]), len(lanes[layer, 1])), np.inf)
            for option in fast:
                by_lanes[layer, option.lanes] = option
                place = tuple(lanes[layer, side].index(option.lanes[side]) for side in (0, 1))
                costs[place] = price(option.cost, option.mac_lanes)
            factors.append(Factor(((layer, 0), (layer, 1)), costs))
        for writer, stream, reader in self._links:
            prices = _link_prices(stream.element.bits, lanes[writer, 1], lanes[reader, 0], price, self.estimator)
            factors.append(Factor(((writer, 1), (reader, 0)), prices))
        picks = minimize(factors)
        widths = {end: choices[picks[end]] for end, choices in lanes.items()}
        chosen = [by_lanes[layer, (widths[layer, 0], widths[layer, 1])] for layer in self._options]
        return _with_converters(chosen, self.estimator)

    def _check_reachable(self, cycles: int) -> None:
        fastest = (min(options, key=lambda option: option.cycles) for options in self._options.values())
        slowest = max(fastest, key=lambda option: option.cycles)
        if slowest.cycles > cycles:
            how = "as it is pinned" if slowest.layer in self._pins else "at its widest"
            raise RequestError(
                f"no design takes {cycles} cycles a frame: layer {slowest.layer.name!r} needs {slowest.cycles} {how}"
            )


def _converter(name: str, stream: Stream, source_lanes: int, target_lanes: int, estimator: Estimator) -> Option:
    layer = WidthConverter(name=name, inputs=[stream], outputs=[Stream(stream.size, stream.element)])
    return Option.of(layer, Folding(target_lanes, source_lanes), estimator)


@lru_cache(maxsize=256)
def _link_prices(
    bits: int, sources: tuple[int, ...], targets: tuple[int, ...], price: Price, estimator: Estimator
) -> Array:
    """The price of a link from each number of lanes to each other. It doesn't depend on a stream's length."""
    return np.array([[price(_link_cost(bits, a, b, estimator), 0) for b in targets] for a in sources])


@lru_cache(maxsize=2**14)
def _link_cost(bits: int, source_lanes: int, target_lanes: int, estimator: Estimator) -> Resources:
    """A FIFO, and where the lanes differ, a converter and a second FIFO."""
    first, second = (estimator.fifo(USUAL_DEPTH, bits * lanes) for lanes in (source_lanes, target_lanes))
    if source_lanes == target_lanes:
        return first
    stream = Stream(source_lanes * target_lanes, Element(Range(0, 2**bits - 1)))
    return first + _converter("", stream, source_lanes, target_lanes, estimator).cost + second


def _with_converters(options: Sequence[Option], estimator: Estimator) -> list[Option]:
    written = {stream: option.lanes[1] for option in options for stream in option.layer.outputs}
    joined = []
    for option in options:
        layer, wanted = option.layer, option.lanes[0]
        inputs = list(layer.inputs)
        for port, stream in enumerate(inputs):
            if written.get(stream, wanted) != wanted:
                joined.append(_converter(f"{layer.name}/width", stream, written[stream], wanted, estimator))
                inputs[port] = joined[-1].layer.outputs[0]
        joined.append(option._replace(layer=evolve(layer, inputs=inputs)))
    return joined
