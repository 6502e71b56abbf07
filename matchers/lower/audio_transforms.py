"""Fourier transforms as exporters write them, turned into the FFT operator."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.patterns import Const, Maybe, Op, Through
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, Array, Layout
from graphrewrite.matchers.analysis.provenance import carried, provenance
from graphrewrite.matchers.building import reshaped, transposed
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.fourier import (
    AsComplexParameters,
    AsPairsParameters,
    Framed,
    RealFFTParameters,
    as_pairs,
    framed,
    is_fast,
    part,
    resized,
    rfft,
)
from graphrewrite.ops.linear import FullyConnectedParameters, fully_connected
from graphrewrite.ops.movement import (
    PadParameters,
    ReshapeParameters,
    SliceParameters,
    TransposeParameters,
    pad,
    reshape,
    sliced,
    transpose,
)

_SHORTEST = 16
"""The fewest points that get an FFT. Below that, a product with a matrix is as fast."""
_ROUNDING = 1e-6
_MOST_STEPS = 12
_LAYERS = ConvParameters, FullyConnectedParameters


def _basis(window: Array, length: int) -> Array:
    """[real and imaginary, bins, samples]."""
    turns = np.outer(np.arange(length // 2 + 1), np.arange(window.size)) % length / length
    return np.moveaxis(as_pairs(window * np.exp(-2j * np.pi * turns)), -1, 0)


def _recognized(cosines: Array, sines: Array) -> tuple[int, int] | None:
    """The length of the transform whose lowest bins have these filters, and the sign that the sines have in it."""
    window, (bins, size) = cosines[0].astype(np.float64), cosines.shape
    noise = _ROUNDING * np.abs(window).max()
    if not noise or np.abs(sines[0]).max() > noise:
        return None
    for length in dict.fromkeys((size, 2 * bins - 2, 2 * bins)):
        if is_fast(length) and length >= size and length // 4 < bins <= length // 2 + 1:
            re, im = _basis(window, length)[:, :bins]
            for sign in (1, -1):
                if max(np.abs(re - cosines).max(), np.abs(sign * im - sines).max()) <= noise:
                    return length, sign
    return None


class _FiltersToFFT(Matcher):
    group = "lower"
    faithfulness = Faithfulness.ROUNDING

    def filters(self, x: Value, weights: Value) -> Array:
        require(x.dtype is weights.dtype is FLOAT32, "it is not on floats")
        require(weights.size >= _SHORTEST * weights.shape[0] > _SHORTEST, "its filters are short or few")
        require(max(weights.shape[1:]) * weights.shape[0] == weights.size, "its filters have several axes")
        return weights.array.reshape(weights.shape[0], -1)

    def spectra(self, layer: Parameters, x: Value, weights: Value, cosines: Array, sines: Array) -> Value | None:
        """What the layer makes with these filters, as [batch, frames, bins, 2], if they are a transform's."""
        if not (found := _recognized(cosines, sines)):
            return None
        (length, sign), (bins, size) = found, cosines.shape
        if isinstance(layer, ConvParameters) and layer.channels(x.shape) == 1:
            axis = layer.spatial(weights.shape).index(size)
            along = layer.spatial(x.shape)[axis] * x.shape[0] == x.size and layer.dilations[axis] == 1
            require(along and sum(map(sum, layer.pads)) == sum(layer.pads[axis]), "it doesn't slide over one signal")
            signal, hop = reshaped(x, (x.shape[0], x.size // x.shape[0])), layer.strides[axis]
            signal = pad(signal, [(0, 0), layer.pads[axis]]) if layer.padded else signal
        else:
            require(isinstance(layer, FullyConnectedParameters), "it has several channels")
            signal, hop = reshaped(x, (x.size // size, size)), size
        spectra = RealFFTParameters(length, cosines[0], hop)(signal)
        require(self.needs.takes(spectra.node, qrec_of([signal], [spectra])), "the target has no FFT")
        spectra = resized(spectra, 2, bins)
        return spectra if sign > 0 else mul(spectra, np.array([1, -1]))

    def as_result(self, layer: Parameters, channels: Value, y: Value) -> Value:
        """From [batch, frames, channels] to the layer's layout."""
        first = isinstance(layer, ConvParameters) and layer.layout is Layout.NCHW
        return reshaped(transposed(channels, (0, 2, 1)) if first else channels, y.shape)


def _filters(size: int) -> Array:
    return _basis(np.hanning(size), size).astype(np.float32)


class DftToFft(_FiltersToFFT):
    """A convolution or a matrix whose filters are windowed cosines and sines is a real FFT."""

    pattern = Op(_LAYERS, "x", Const("weights"), Maybe("bias"), name="layer", result="y")

    def replace(self, layer: Parameters, x: Value, weights: Value, bias: Value | None, y: Value) -> Value:
        rows = self.filters(x, weights)
        require(len(rows) % 2 == 0, "its filters are not in pairs")
        halves, alternate = np.split(rows, 2), (rows[::2], rows[1::2])
        for (cosines, sines), perm in ((halves, (0, 1, 3, 2)), (alternate, (0, 1, 2, 3))):
            if spectra := self.spectra(layer, x, weights, cosines, sines):
                channels = reshaped(transposed(spectra, perm), (*spectra.shape[:2], len(rows)))
                biased = bias and (bias.data is None or bias.data.any())
                return self.as_result(layer, add(channels, bias) if bias and biased else channels, y)
        raise Declined("its filters are not those of a Fourier transform")

    def examples(self, build: Builder) -> Examples:
        yield conv(build.input(2, 1, 40), constant(_filters(16).reshape(-1, 1, 16)), strides=(5,), pads=((8, 8),))
        yield fully_connected(build.input(3, 20), constant(_filters(20).swapaxes(0, 1).reshape(-1, 20)))


class DftPairToFft(_FiltersToFFT):
    """So are two such layers side by side, one with the cosines and one with the sines."""

    pattern = tuple(
        Op(_LAYERS, "x", Const(f"{side}_weights"), name=f"{side}_layer", result=side) for side in ("re", "im")
    )

    def replace(
        self, x: Value, re: Value, im: Value, re_weights: Value, im_weights: Value, re_layer: Parameters
    ) -> Sequence[Value]:
        alike = re_layer.signature() == im.node.signature() and re_weights.shape == im_weights.shape
        require(alike, "the layers differ")
        spectra = self.spectra(re_layer, x, re_weights, self.filters(x, re_weights), self.filters(x, im_weights))
        if not spectra:
            raise Declined("their filters are not those of a Fourier transform")
        return [self.as_result(re_layer, part(spectra, index), re) for index in (0, 1)]

    def examples(self, build: Builder) -> Examples:
        x, (cosines, sines) = build.input(1, 1, 50), _filters(24)
        yield [conv(x, constant(rows[:, None]), strides=(6,)) for rows in (cosines, -sines)]


class FramesIntoFft(Matcher):
    """An FFT takes in the layers before it that cut a signal into frames, weight them and pad them."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = Op(RealFFTParameters, "rows", name="fft", result="y")

    def replace(self, graph: NNGraph, fft: RealFFTParameters, rows: Value, y: Value) -> Value:
        require(rows.shape[1] == fft.window.size and not any(fft.margins), "it has frames already")
        chain = [rows]
        while len(before := carried(graph, chain[-1])) == 1 and len(chain) < _MOST_STEPS:
            chain += before
        while not all(isinstance(value.node, ReshapeParameters) for value in chain[:-1]):
            source = chain.pop()
            places, weights, degree = provenance(graph, rows, source)
            regular = degree == 1 and weights.any() and (weights == weights[0]).all()
            if regular and (spectra := self._from(source, fft, places, weights[0])):
                return reshaped(spectra, y.shape)
        raise Declined("its rows are not evenly spaced frames")

    def _from(self, source: Value, fft: RealFFTParameters, places: Array, weights: Array) -> Value | None:
        used = np.flatnonzero(weights)
        size, starts = int(used[-1]) + 1, places[:, used[0]] - used[0]
        hop = int(starts[1] - starts[0]) if len(starts) > 1 else size
        frames = sum(1 for _ in itertools.takewhile(lambda step: step == hop, np.diff(starts))) + 1
        signals, needed = len(starts) // frames, (frames - 1) * hop + size
        if hop < 1 or len(starts) % frames or source.size % signals or needed > (samples := source.size // signals):
            return None
        wanted = np.add.outer(np.arange(signals) * samples, np.arange(frames) * hop).reshape(-1, 1) + used
        if not np.array_equal(places[:, used], wanted):
            return None
        signal = reshaped(source, (signals, samples))
        signal = resized(signal, 1, needed) if samples >= needed + hop else signal
        return fft.but(window=(fft.window * weights)[:size].astype(np.float32), hop=hop)(signal)

    def examples(self, build: Builder) -> Examples:
        frames = mul(framed(build.input(2, 23), 6, 4), np.hamming(6))
        yield rfft(pad(frames, [(0, 0), (0, 0), (0, 2)]), 8)


class PaddingIntoFft(Matcher):
    """An FFT pads the frames at a signal's ends by itself, which spares a copy of the whole signal."""

    group = "lower"
    pattern = Op(Framed, Through(Op(ReshapeParameters, Op(PadParameters, "x", name="padding"))), name="fft")

    def replace(self, graph: NNGraph, fft: Framed, padding: PadParameters, x: Value) -> Value:
        (padded,), (signals,) = graph.results(padding), graph.operands(fft)
        axes = [axis for axis, ends in enumerate(padding.pads) if any(ends)]
        require(len(axes) == 1 and not any(fft.margins), "it pads several axes, or twice")
        (axis,), reflects = axes, padding.mode == "reflect"
        along = math.prod(padded.shape[axis:]) == padded.shape[axis] == signals.shape[1]
        require(along and 0 <= min(padding.pads[axis]) <= max(padding.pads[axis]) < x.shape[axis], "it is no margin")
        zeros = padding.mode == "constant" and padding.value == 0 and not (x.qtype and any(x.qtype.zero_points))
        require(reflects or zeros, "it pads with something else than zeros or a reflection")
        return fft.but(margins=tuple(padding.pads[axis]), reflects=reflects)(
            reshaped(x, (signals.shape[0], x.shape[axis]))
        )

    def examples(self, build: Builder) -> Examples:
        fft = RealFFTParameters(8, np.hanning(8).astype(np.float32), 3)
        yield fft(reshape(pad(build.input(2, 1, 15), [(0, 0), (0, 0), (4, 4)], "reflect"), [2, -1]))
        yield fft(pad(build.input(2, 15), [(0, 0), (5, 0)]))


class ComplexAsPairs(Matcher):
    """TFLite's complex numbers stay pairs of floats from the layer that makes them to the one that takes them apart."""

    group = "cleanup"
    pattern = "AsPairs(z := (AsComplex | Reshape | Transpose | Slice)(x, shared=True))"

    def replace(self, x: Value, z: Value) -> Value:
        if isinstance(z.node, AsComplexParameters):
            return x
        pairs = AsPairsParameters()(x)
        if isinstance(z.node, TransposeParameters):
            return transpose(pairs, (*z.node.perm, z.rank))
        if isinstance(cut := z.node, SliceParameters):
            pairs = SliceParameters((*cut.starts, 0), (*cut.sizes, 2), (*cut.steps, 1))(pairs)
        return reshaped(pairs, (*z.shape, 2))

    def examples(self, build: Builder) -> Examples:
        z = sliced(transpose(AsComplexParameters()(build.input(3, 4, 2)), (1, 0)), slice(1, 3))
        yield AsPairsParameters()(reshape(z, [-1]))
