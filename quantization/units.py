"""Finds the tensors that mix units, such as pixels and probabilities, and so can't have one scale.

A *mixed* tensor stays float. The layers with weights beside it still compute in integers: they get, or give, channels
that are normalized to one range. A tensor's *span* is the width of its range, with zero included. The *ratio* of a
tensor's span to that of a part is the factor by which that part has fewer steps.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from graphrewrite.core.dimensions import usual_shape
from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import INT8, Array
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.integer_forms import fixed_output
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.binary import Additive
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.movement import ConcatParameters, Cut
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.pooling import Pool
from graphrewrite.ops.reduction import Reduction
from graphrewrite.quantization.extremes import NEGLIGIBLE, Extremes
from graphrewrite.quantization.normalize import Normalization, normalizer_name, restorer_name
from graphrewrite.quantization.observe import Sample, observe
from graphrewrite.quantization.parts import Part, factors, partitions
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.ranges import HEADROOM_16_BITS, importance
from graphrewrite.quantization.schemes import Scheme
from graphrewrite.quantization.sensitivity import effective_steps

FEWEST_STEPS = 16
"""The fewest of its tensor's steps that a part may get. Below that, layers stay float or the model is refused."""
FLOAT_OUTPUT_RATIO = 2.0
FLOAT_INPUT_RATIO = 4.0
"""The largest ratios at a float output and input. They are lower, since a conversion is needed there anyway."""
FEWEST_TO_CENTRE = 8
"""The fewest samples from which a channel's offset is estimated. In fewer, it may look constant by chance."""


class MixedUnitsError(RequestError):
    """An integer input or output can't hold its parts."""

    def __init__(self, cause: str, ways_out: str) -> None:
        super().__init__(f"{cause}. {ways_out}")
        self.cause = cause
        self.ends: Collection[str] = ()
        """The names of all inputs and outputs that can't."""


@define
class Separation:
    """What keeps the parts of a graph's tensors apart. Layers are given by name."""

    floats: set[str] = Factory(set)
    """The layers whose results, or operands, are mixed."""
    untied: set[str] = Factory(set)
    """Concatenations whose operands keep scales of their own, for the sake of their other readers."""
    normalizations: list[Normalization] = Factory(list)
    unused: set[str] = Factory(set)
    """The parts of outputs that are so near to zero that nothing is done for them."""

    @property
    def fitted(self) -> set[str]:
        """The layers whose results have each channel's range fitted to the samples."""
        return {normalizer_name(n.layer) if n.side == "operand" else n.layer for n in self.normalizations}


class _Loss(NamedTuple):
    """A reader that needs finer steps than its operand's span allows."""

    reader: Parameters
    operand: Value
    ratio: float


def separation(
    graph: NNGraph, samples: Sequence[Sample], scheme: Scheme, interface: Scheme, source: NNGraph, refuses: bool
) -> Separation:
    """If it `refuses`, it raises where an integer input or output would be mixed, naming tensors of the `source`."""
    finder, refusals = _Finder(graph, samples, scheme, interface), dict[str, MixedUnitsError]()
    for name, output in graph.named_outputs.items():
        if (ratio := finder.part_ratio(output)) <= _ratio_limit(interface, FLOAT_OUTPUT_RATIO):
            continue
        if not interface.activation_bits:
            finder.mixed_outputs.append(output)
        elif refuses:
            refusals[name] = finder.output_refusal(name, output, ratio, source.values())
    for loss in finder.losses():
        ratio, entry = finder.input_behind(loss)
        if entry and ratio > _ratio_limit(interface, FLOAT_INPUT_RATIO):
            if interface.activation_bits and refuses:
                refusals.setdefault(entry.node.name, _input_refusal(entry, loss.reader, ratio, interface))
            finder.separate(loss, FLOAT_INPUT_RATIO)
        elif loss.ratio > _ratio_limit(scheme):
            finder.separate(loss, _ratio_limit(scheme))
        elif loss.ratio > 2**8 / FEWEST_STEPS:
            # 16-bit activations hold the parts, but the 8-bit weights that read them would not.
            finder.normalize_operand(loss.reader, in_integers=True)
    for entry, loss in finder.measured_losses(samples):
        if interface.activation_bits and refuses:
            refusals.setdefault(entry.node.name, _input_refusal(entry, loss.reader, loss.ratio, interface))
        finder.separate(loss, FLOAT_INPUT_RATIO)
    _refuse(refusals)
    return finder.finished()


def _refuse(refusals: dict[str, MixedUnitsError]) -> None:
    if first := next(iter(refusals.values()), None):
        first.ends = refusals.keys()
        raise first


def _steps(scheme: Scheme) -> float:
    return 2**16 / HEADROOM_16_BITS if scheme.activation_bits == 16 else 2**8


def _ratio_limit(scheme: Scheme, if_float: float = 2**8 / FEWEST_STEPS) -> float:
    return _steps(scheme) / FEWEST_STEPS if scheme.activation_bits else if_float


def _ways_out(ratio: float, interface: Scheme) -> str:
    wide_enough = interface.activation_bits == 8 and ratio <= 2**16 / HEADROOM_16_BITS / FEWEST_STEPS
    return "Use --io float" + ", or no --io, which allows 16 bits" * wide_enough


def _input_refusal(entry: Value, reader: Parameters, ratio: float, interface: Scheme) -> MixedUnitsError:
    return MixedUnitsError(
        f"input {entry.name!r} can't be one int{interface.activation_bits} tensor: its features differ in range or "
        f"offset, and those that layer {reader.name!r} depends on would get about {_steps(interface) / ratio:.2g} "
        "steps",
        f"{_ways_out(ratio, interface)}, or standardize the features before they enter the model",
    )


class _Finder:
    def __init__(self, graph: NNGraph, samples: Sequence[Sample], scheme: Scheme, interface: Scheme) -> None:
        self._graph, self._scheme, self._interface = graph, scheme, interface
        self._centres = len(samples) >= FEWEST_TO_CENTRE
        self._found = Separation()
        self._mixed: dict[float, list[Value]] = defaultdict(list)
        self.mixed_outputs: list[Value] = []
        self._partitions = partitions(graph, [value for value in graph.outputs if value.dtype.is_float])
        self._readers = list(self._suspect_readers())
        self._joins = [node for node in graph.layers() if self._shares_operand(node)]

        # In most graphs these are the inputs alone, so that no layer has to run.
        roots = [value for value in graph.outputs if self._has_parts(value)]
        roots += [value for node, x in self._readers for value in (x, *self._narrowed(node))]
        roots += [graph.results(node)[0] for node in self._joins]
        raw_uses = {x: self._raw_uses(x) for x in _variables(graph.inputs)}
        self._untraced = {x: uses for x, uses in raw_uses.items() if any(self._is_untraced(node) for node, _ in uses)}
        roots += [value for uses in self._untraced.values() for _, value in uses]
        self._seen = {value: Extremes(usual_shape(value.shape)) for value in post_order(roots, self._carriers)}
        observe(graph, samples, [(value, seen.add) for value, seen in self._seen.items()], "comparing ranges")
        self._unevenness = {value: seen.unevenness(self._centres) for value, seen in self._seen.items()}
        self._entries = self._uneven_inputs()

    # The structure

    def _carriers(self, value: Value) -> list[Value]:
        """The operands of a layer that does little work and keeps its operands' units."""
        node = value.node
        if fixed_output(node, INT8) or not (node.selects or isinstance(node, Elementwise | Pool | Reduction)):
            return []
        return _variables(self._graph.operands(node))

    def _has_parts(self, value: Value) -> bool:
        return value in self._partitions and len(self._partitions[value].parts) > 1

    def _narrowed(self, node: Parameters) -> list[Value]:
        """The results of a node that takes pieces of its operand, or that takes an offset from it."""
        return _variables(self._graph.results(node)) if isinstance(node, Cut | Additive) else []

    def _suspect_readers(self) -> Iterator[tuple[Parameters, Value]]:
        """The layers that tell the places of an operand apart, where that operand may be mixed.

        The channels between two layers with weights are left to equalization.
        """
        graph = self._graph
        joined, computed = set(_variables(graph.inputs)), set[Value]()
        for node in graph.layers():
            scales, weighted = factors(graph, node) is not None, has_weights(graph, node)
            if len(operands := _variables(graph.operands(node))) == 1:
                (x,) = operands
                if (x in joined and (scales or weighted)) or ((x in joined or x in computed) and self._narrowed(node)):
                    yield node, x
            results = _variables(graph.results(node))
            carriers = self._carriers(results[0]) if results else []
            if scales or isinstance(node, ConcatParameters) or not joined.isdisjoint(carriers):
                joined.update(results)
            elif weighted or not computed.isdisjoint(carriers):
                computed.update(results)

    def _raw_uses(self, entry: Value) -> list[tuple[Parameters, Value]]:
        """The readers of an input, and of what light layers make of it, with their operands. Untraced ones lead."""
        graph = self._graph

        def results(value: Value) -> list[Value]:
            light = (node for node in graph.users(value) if is_layer(node))
            made = (y for node in light for y in _variables(graph.results(node)))
            return [y for y in made if isinstance(y.node, Norm) or self._carriers(y)]

        uses = [(node, x) for x in post_order([entry], results)[::-1] for node in graph.users(x) if is_layer(node)]
        return sorted(uses, key=lambda use: not self._is_untraced(use[0]))

    def _is_untraced(self, node: Parameters) -> bool:
        """Whether it may amplify some features by more than its constants show, as a norm or an LSTM does."""
        results = _variables(self._graph.results(node))
        traced = has_weights(self._graph, node) or (results and self._carriers(results[0]))
        return isinstance(node, Reduction) or not (traced or isinstance(node, Framed))

    def _shares_operand(self, node: Parameters) -> bool:
        operands = _variables(self._graph.operands(node)) if isinstance(node, ConcatParameters) else []
        return any(len(self._graph.users(value)) > 1 for value in operands)

    # What the samples show

    def part_ratio(self, value: Value) -> float:
        spans = [span for _, span in self._part_spans(value)]
        return self._seen[value].span / min(spans) if spans else 1.0

    def _part_spans(self, value: Value) -> list[tuple[Part, float]]:
        if not self._has_parts(value) or value not in self._seen:
            return []
        (labels, parts), seen = self._partitions[value], self._seen[value]
        spans = []
        for part, span in zip(parts, seen.spans_by_label(labels, len(parts)), strict=True):
            if not part.is_unused(span, seen.span):
                spans.append((part, max(span, part.least_span)))
            elif part.learned:
                self._found.unused.add(part.name)
        return spans

    def losses(self) -> Iterator[_Loss]:
        for node, x in self._readers:
            seen = self._seen[x]
            if results := self._narrowed(node):
                spans = [self._seen[y].span for y in results if self._graph.users(y)]
                needed = min((span for span in spans if span > NEGLIGIBLE * seen.span), default=0.0)
            else:
                # The root mean square of the channels' spans, each weighted by how much the layer amplifies it.
                weights = self._weights(node, x)
                lows, highs = seen.by_channel(weights.shape, self._is_centred(node))
                weights = np.where(highs > lows, weights, 0)
                needed = float(np.sqrt((weights * np.square(highs - lows)).sum() / (weights.sum() or 1)))
            if needed and seen.span > needed * (FLOAT_INPUT_RATIO if self._centres else 2**8 / FEWEST_STEPS):
                yield _Loss(node, x, seen.span / needed)

    def _weights(self, node: Parameters, x: Value) -> Array:
        scales = factors(self._graph, node)
        return importance(self._graph, node, x) if scales is None else np.square(scales)

    def _is_centred(self, node: Parameters) -> bool:
        """Whether an offset can be taken from the operand. Padding would stand for another number then."""
        return self._centres and isinstance(node, Weighted) and not getattr(node, "padded", False)

    def _uneven_inputs(self) -> dict[Value, tuple[float, Value]]:
        """For each value, the input that is most uneven all the way to it, with the least unevenness on that way."""
        entries: dict[Value, tuple[float, Value]] = {}
        inputs = set(self._graph.inputs)
        for value, own in self._unevenness.items():
            ways = [(own, value)] if value in inputs else [entries[x] for x in self._carriers(value) if x in entries]
            if ways:
                ratio, entry = max(ways, key=lambda way: way[0])
                entries[value] = min(ratio, own), entry
        return entries

    def input_behind(self, loss: _Loss) -> tuple[float, Value | None]:
        """The ratio that one scale for an input would cause the reader, and that input."""
        ratio, entry = self._entries.get(loss.operand, (1.0, None))
        return min(ratio, loss.ratio), entry

    def measured_losses(self, samples: Sequence[Sample]) -> Iterator[tuple[Value, _Loss]]:
        """Each input with untraced readers that one scale is seen to ruin, with each uneven operand after it."""
        scheme = self._interface if self._interface.activation_bits else self._scheme
        for entry, uses in self._untraced.items():
            losses = [_Loss(node, x, self._unevenness[x]) for node, x in uses]
            losses = [loss for loss in losses if loss.ratio > FLOAT_INPUT_RATIO]
            if losses and scheme.activation_bits and self._unevenness[entry] > _ratio_limit(scheme):
                step = self._seen[entry].span / _steps(scheme)
                if effective_steps(self._graph, samples, entry, step) < FEWEST_STEPS:
                    yield from ((entry, loss) for loss in losses)

    def output_refusal(self, name: str, output: Value, ratio: float, known: Collection[str]) -> MixedUnitsError:
        narrow, *_, wide = sorted(self._part_spans(output), key=lambda pair: pair[1])

        def pieces(value: Value) -> list[Value]:
            is_mixed = self.part_ratio(value) > _ratio_limit(self._interface)
            return self._carriers(value) if is_mixed and value.node.selects else []

        cuts = [value for value in post_order([output], pieces) if not pieces(value)]
        can_cut = all(v.name in known and self.part_ratio(v) <= _ratio_limit(self._interface) for v in cuts)
        others = [other for other in self._graph.output_names if other != name]
        listed = ",".join([*(value.name for value in cuts), *others])
        cut = f"give each part an output with --outputs {listed}" if can_cut else "give each part an output of its own"
        return MixedUnitsError(
            f"output {name!r} can't be one int{self._interface.activation_bits} tensor: {wide[0].name!r} spans "
            f"{wide[1]:.3g} and {narrow[0].name!r} only {narrow[1]:.3g}, which would get "
            f"{_steps(self._interface) / ratio:.2g} steps",
            f"{_ways_out(ratio, self._interface)}, or {cut}",
        )

    # The remedies

    def separate(self, loss: _Loss, limit: float) -> None:
        """Keeps the reader's operand float, and the values before it that are more uneven than the limit."""
        self._mixed[limit].append(loss.operand)
        if has_weights(self._graph, loss.reader):
            self.normalize_operand(loss.reader, in_integers=False)
        else:
            self._found.floats.add(loss.reader.name)

    def normalize_operand(self, node: Parameters, in_integers: bool) -> None:
        if not has_weights(self._graph, node):
            return
        x = self._graph.operands(node)[0]
        strengths = np.sqrt(self._weights(node, x))
        lows, highs = self._seen[x].by_channel(strengths.shape, self._is_centred(node))
        centres = (lows + highs) / 2 if self._is_centred(node) else np.zeros(lows.shape)
        radii = np.maximum(highs - centres, centres - lows)
        # A channel that hardly moved the results gets more room for free, which unseen samples may need.
        effects = radii * strengths
        room = np.median(effects[effects > 0]) / 2 / np.where(strengths > 0, strengths, np.inf)
        self._add(Normalization.of(node, "operand", centres, np.maximum(radii, room), in_integers))

    def _normalize_result(self, node: Weighted, y: Value) -> None:
        axis = node.channel_axis(y.rank)
        lows, highs = self._seen[y].by_channel((y.shape[axis], *[1] * (y.rank - 1 - axis)), self._centres)
        radii = np.where(highs > lows, (highs - lows) / 2, np.abs(highs))
        self._add(Normalization.of(node, "result", (lows + highs) / 2, radii, in_integers=False))

    def _add(self, normalization: Normalization) -> None:
        self._found.normalizations.append(normalization)
        if not normalization.in_integers:
            name = normalizer_name if normalization.side == "operand" else restorer_name
            self._found.floats.add(name(normalization.layer))

    def _behind(self, values: Sequence[Value], ratio: Callable[[Value], float], limit: float) -> list[Value]:
        return post_order(values, lambda value: [x for x in self._carriers(value) if ratio(x) > limit])

    def finished(self) -> Separation:
        graph = self._graph
        mixed = self._behind(self.mixed_outputs, self.part_ratio, FLOAT_OUTPUT_RATIO)
        for limit, values in self._mixed.items():
            mixed += self._behind(values, self._unevenness.__getitem__, limit)
        for value in dict.fromkeys(mixed):
            if isinstance(value.node, Weighted) and has_weights(graph, value.node):
                self._normalize_result(value.node, value)
            elif self._carriers(value):
                self._found.floats.add(value.node.name)
        for node in self._joins:
            least = min(self._seen[x].span for x in _variables(graph.operands(node)) if len(graph.users(x)) > 1)
            if self._seen[graph.results(node)[0]].span > FLOAT_INPUT_RATIO * least:
                self._found.untied.add(node.name)
        return self._found


def _variables(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype.is_float and value.data is None and value.size]
