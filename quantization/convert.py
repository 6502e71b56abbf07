"""Builds the quantized graph, given a scheme for each layer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphrewrite.core import engine
from graphrewrite.core.errors import located
from graphrewrite.core.footprint import HAS_CODEBOOKS
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.matcher import Declined, require, select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters, constant, placeholder
from graphrewrite.core.types import FLOAT16, INT16, QType
from graphrewrite.matchers.analysis.integer_forms import integer_form, qtype_of, real_bounds, requantized, standing_for
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.binary import AddParameters, WhereParameters
from graphrewrite.ops.conversion import DequantizeParameters, cast
from graphrewrite.ops.movement import stack
from graphrewrite.ops.normalization import Norm
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.quantization.audio import integer_spectrogram
from graphrewrite.quantization.calibration import Calibration
from graphrewrite.quantization.cells import looped
from graphrewrite.quantization.flash import flash_bytes, saved_by_codebooks
from graphrewrite.quantization.norms import integer_norm
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.ranges import activation_type, spanning
from graphrewrite.quantization.schemes import FLOAT, INNER, SCHEMES, Scheme

Plan: TypeAlias = Mapping[Parameters, Scheme]
"""A scheme for each layer. Of those left out, one that selects elements follows its operands, and others stay float.

The nodes of inputs and outputs may have one too, in place of the interface's.
"""

FEWEST_HALVED = 16
"""A constant with fewer elements is not worth a conversion from float16."""
MOST_DRIFT = 1 / 16
"""The most that an integer resize may move the positions that it samples, in pixels."""
_TIDYING = ("quantize-early", "dequantize-late", "requantize", "cleanup")


class Converted(NamedTuple):
    graph: NNGraph
    source: NNGraph
    """The float graph."""
    schemes: dict[Parameters, Scheme]
    """What each layer of the float graph got."""
    refusals: dict[Parameters, str]
    """Why layers stayed float against the plan."""

    @property
    def weights_bytes(self) -> int:
        return flash_bytes(self.graph) - saved_by_codebooks(self.source, self.schemes)


def convert(calibration: Calibration, plan: Plan, interface: Scheme) -> Converted:
    """The graph under a plan, with the activations of the `interface` scheme at its float inputs and outputs."""
    converter = _Converter(calibration, plan, interface, {})
    # A state gets the scheme of the layer that writes it. That is known only after a first conversion.
    states = {state.read: converter.scheme_of(state.write) for state in calibration.graph.states}
    if any(scheme.activation_bits for scheme in states.values()):
        converter = _Converter(calibration, plan, interface, states)
    graph = converter.graph()
    engine.optimize(graph, select(_TIDYING))
    graph.metadata[HAS_CODEBOOKS] = any(scheme.index_bits for scheme in converter.schemes.values())
    return Converted(graph, calibration.graph, converter.schemes, converter.refusals)


def _in_fixed_point(node: ResizeParameters, x: Value) -> ResizeParameters:
    """The resize with its positions rounded as in TFLite's int8 kernel, unless that moves them too far."""
    centred = "half_pixel" if node.coordinates == "pytorch_half_pixel" else node.coordinates
    fixed = node.but(coordinates=centred, scales=None, fixed_point=True)
    moves = (fixed.sources(a, x.shape[a]) - node.sources(a, x.shape[a]) for a in node.resampled_axes(x.shape))
    return fixed if node.mode == "linear" and all(np.abs(move).max() <= MOST_DRIFT for move in moves) else node


class _Converter:
    def __init__(self, calibration: Calibration, plan: Plan, interface: Scheme, states: Mapping[Value, Scheme]) -> None:
        self._calibration, self._source, self._ranges = calibration, calibration.graph, calibration.ranges
        self._plan, self._interface = plan, interface
        self._edges = dict.fromkeys(self._source.inputs, interface) | dict(states)
        self._drafts: dict[Value, Value] = {}
        self._forms: dict[tuple[Value, QType | None], Value] = {}
        self.schemes: dict[Parameters, Scheme] = {}
        self.refusals: dict[Parameters, str] = {}
        for node in self._source.order():
            if results := self._source.results(node):
                with located(f"layer {node.name!r}"):
                    drafts = self._converted(node)
                self._drafts.update((old, new.named(old.label)) for old, new in zip(results, drafts, strict=True))

    def scheme_of(self, value: Value) -> Scheme:
        return self.schemes[value.node] if value.dtype.is_float and self._drafts[value].qtype else FLOAT

    def graph(self) -> NNGraph:
        source = self._source
        outputs = {node.name: self._output(node) for node in source.output_nodes}
        states = []
        for state in source.states:
            read, scheme = self._drafts[state.read], self.scheme_of(state.read)
            if scheme.activation_bits and read.qtype:
                states.append(State(read, self._integers(state.write, scheme), read.qtype.quantize(state.initial)))
            else:
                states.append(State(read, self._unchanged(state.write), state.initial))
        inputs = [self._drafts[value] for value in source.inputs]
        return NNGraph(inputs, outputs, states, name=source.name, metadata=source.metadata)

    def _output(self, node: Parameters) -> Value:
        (value,), scheme = self._source.operands(node), self._plan.get(node, self._interface)
        try:
            require(scheme.activation_bits, "the interface is float")
            return self._integers(value, scheme)
        except Declined:
            return self._unchanged(value)

    def _converted(self, node: Parameters) -> Sequence[Value]:
        operands, scheme = self._source.operands(node), self._wanted(node)
        if scheme.activation_bits:
            scheme = INNER if isinstance(node, Recurrent) else scheme
            try:
                results = self._in_integers(node, operands, scheme)
            except Declined as declined:
                self.refusals[node], scheme = str(declined), FLOAT
            else:
                self.schemes[node] = scheme
                return results
        self.schemes[node] = scheme
        return node.apply(*(self._halved(v) if scheme.weight_bits == 16 else self._unchanged(v) for v in operands))

    def _wanted(self, node: Parameters) -> Scheme:
        if isinstance(node, InputParameters) and node not in self._plan:
            return self._edges.get(self._source.results(node)[0], FLOAT) if node.type.dtype.is_float else FLOAT
        if node in self._plan or not node.selects:
            return self._plan.get(node, FLOAT)
        return max(map(self.scheme_of, self._source.operands(node)), key=lambda scheme: scheme.activation_bits or 0)

    def _in_integers(self, node: Parameters, operands: Sequence[Value], scheme: Scheme) -> Sequence[Value]:
        result = self._source.results(node)[0]
        require(result.dtype.is_float or operands[0].dtype.is_float, f"{node.kind} has no integer form")
        qtype = self._ranges.qtype(result if result.dtype.is_float else operands[0], scheme)
        if isinstance(node, InputParameters):
            return [placeholder(node.name, result.shape, qtype=qtype)]
        if node.selects or isinstance(node, WhereParameters):
            return node.apply(*(self._as(v, qtype) if v.dtype.is_float else self._drafts[v] for v in operands))
        if isinstance(node, Recurrent):
            return self._recurrent(node, operands)
        if isinstance(node, Norm) and node in self._calibration.lengths:
            y = integer_norm(node, self._calibration.lengths[node], self._drafts[operands[0]], operands[1:], qtype)
            return [standing_for(node, y)]
        if isinstance(node, SpectrogramParameters):
            return [integer_spectrogram(node, self._integers(operands[0], SCHEMES["int16x8"]), qtype)]
        if isinstance(node, Weighted):
            require(has_weights(self._source, node), "its weights are not constant")
            x = self._integers(operands[0], scheme)
            weights, bias = self._calibration.weights_and_bias(node, scheme, qtype_of(x), qtype)
            return [integer_form(node, [x, weights, bias], qtype)]
        if isinstance(node, ResizeParameters) and scheme.activation_bits == 8:
            node = _in_fixed_point(node, operands[0])
        if isinstance(node, AddParameters) and sum(value.data is None for value in operands) == 1:
            operands = self._within_reach(operands, scheme, qtype)
        return [integer_form(node, [self._integers(value, scheme) for value in operands], qtype)]

    def _within_reach(self, terms: Sequence[Value], scheme: Scheme, qtype: QType) -> list[Value]:
        """The terms of a sum, with the constant cut off where the sum saturates anyway, as under attention's mask."""
        x, offset = sorted(terms, key=lambda term: term.data is not None)
        reach = real_bounds(qtype) - real_bounds(qtype_of(self._integers(x, scheme)))[::-1]
        if np.array_equal(held := np.clip(offset.array, *reach), offset.array):
            return list(terms)
        cut = constant(held, name=offset.name)
        self._drafts[cut] = cut
        return [x if term is x else cut for term in terms]

    def _recurrent(self, node: Recurrent, operands: Sequence[Value]) -> list[Value]:
        require(node in self._calibration.cells, "its weights are not constant")
        x, states = self._drafts[operands[0]], [self._drafts[value] for value in operands[4 : 4 + node.states]]
        directions = []
        for direction, cell in enumerate(self._calibration.cells[node]):
            converted = convert(cell, dict.fromkeys(cell.graph.layers(), INNER), INNER)
            require(not converted.refusals, f"in its cell, {next(iter(converted.refusals.values()), '')}")
            directions.append(looped(node, direction, converted.graph, x, states))
        results = []
        for old, parts in zip(self._source.results(node), zip(*directions, strict=True), strict=True):
            widest = max(map(qtype_of, parts), key=lambda each: each.scale)
            results.append(stack([requantized(part, widest) for part in parts], old.rank - 3))
        return results

    def _integers(self, value: Value, scheme: Scheme) -> Value:
        if not value.dtype.is_float:
            return self._drafts[value]
        if (data := value.data) is None:
            if self._drafts[value].dtype is activation_type(scheme) is INT16:
                return self._drafts[value]
            return self._as(value, self._ranges.qtype(value, scheme))
        require(np.isfinite(data).all(), "a constant is not finite")
        return self._as(value, spanning(float(data.min(initial=0)), float(data.max(initial=0)), scheme))

    def _as(self, value: Value, qtype: QType) -> Value:
        if (value, qtype) not in self._forms:
            self._forms[value, qtype] = requantized(self._drafts[value], qtype)
        return self._forms[value, qtype]

    def _unchanged(self, value: Value) -> Value:
        """The value in the type that it has in the float graph."""
        draft = self._drafts[value]
        if draft.type != value.type and (value, None) not in self._forms:
            self._forms[value, None] = DequantizeParameters(value.dtype)(draft)
        return self._forms.get((value, None), draft)

    def _halved(self, value: Value) -> Value:
        data = value.data
        if data is None or not value.dtype.is_float or value.dtype is FLOAT16 or data.size < FEWEST_HALVED:
            return self._unchanged(value)
        limits = np.finfo(np.float16)
        if not limits.smallest_normal <= np.abs(data).max() <= limits.max:
            return self._unchanged(value)
        return cast(constant(data, FLOAT16, name=value.name), value.dtype)
