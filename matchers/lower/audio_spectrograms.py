"""The layers after an FFT, up to the logarithm, become one Spectrogram."""

import math
from typing import Any

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.patterns import Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array
from graphrewrite.matchers.analysis.provenance import arranged, exponent, is_square, provenance, sole_source
from graphrewrite.ops import binary
from graphrewrite.ops.activation import ClipParameters, clip
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.elementary import Log1pParameters
from graphrewrite.ops.fourier import RealFFTParameters, is_fast, part
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected, matmul
from graphrewrite.ops.movement import transpose
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.spectrogram import SpectrogramParameters
from graphrewrite.ops.unary import LogParameters, SqrtParameters

_AFFINE = (
    binary.AddParameters,
    binary.SubParameters,
    binary.MulParameters,
    binary.DivParameters,
    binary.AffineParameters,
)


def _only(numbers: Array) -> float:
    require(numbers.size and (numbers == numbers.flat[0]).all(), "a constant differs from place to place")
    require(np.isfinite(numbers.flat[0]), "a constant is not finite")
    return float(numbers.flat[0])


def _example(build: Builder, **settings: Any) -> Value:
    return SpectrogramParameters(8, np.hanning(8).astype(np.float32), 3, **settings)(build.input(2, 17))


class FusePowerSpectrum(Matcher):
    """The sums of the squares of an FFT's real and imaginary parts are a spectrogram, which stores no complex bins."""

    group = "lower"
    faithfulness = Faithfulness.ROUNDING
    pattern = Op((binary.AddParameters, ReduceSumParameters), name="node", result="y")

    def replace(self, graph: NNGraph, node: Parameters, y: Value) -> Value:
        spectra, operands = sole_source(graph, node, RealFFTParameters), graph.operands(node)
        require(all(x.data is None for x in operands), "it adds a constant")
        require(sum(x.size for x in operands) == 2 * y.size, "its sums don't have two terms")
        terms = [provenance(graph, x, spectra) for x in operands]
        require(all(term.degree == 2 for term in terms), "its terms are not squares")
        gain = _only(np.concatenate([term.weights.ravel() for term in terms]))
        if isinstance(node, ReduceSumParameters):
            pairs = np.moveaxis(terms[0].places, node.axes, range(len(node.axes))).reshape(2, *y.shape)
        else:
            require(operands[0].shape == operands[1].shape, "its terms are broadcast")
            pairs = np.stack([term.places for term in terms])
        require(gain > 0 and (pairs[0] ^ pairs[1] == 1).all(), "its terms are not the two parts of a bin")
        fft, (x,) = spectra.node, graph.operands(spectra.node)
        assert isinstance(fft, RealFFTParameters)
        framing = {name: getattr(fft, name) for name in ("length", "hop", "margins", "reflects")}
        powers = SpectrogramParameters(window=fft.window * math.sqrt(gain), **framing)(x)
        require(is_fast(fft.length) and self.needs.takes(powers.node, qrec_of([x], [powers])), "the target lacks it")
        return arranged(powers, pairs[0] // 2)

    def examples(self, build: Builder) -> Examples:
        fft = RealFFTParameters(8, np.hanning(8).astype(np.float32), 3)
        spectra = transpose(fft(build.input(2, 17)), (0, 2, 1, 3))
        yield ReduceSumParameters((3,))(mul(spectra, spectra))
        spectra = mul(fft(build.input(1, 17)), 0.25)
        re, im = part(spectra, 0), part(spectra, 1)
        yield add(mul(im, im), mul(re, re))


class _Extension(Matcher):
    group = "lower"
    faithfulness = Faithfulness.ROUNDING

    def read(self, graph: NNGraph, node: Parameters) -> tuple[SpectrogramParameters, Value, Array]:
        """The spectrogram before the node, its signal, and the places in it of the elements that the node reads."""
        levels = sole_source(graph, node, SpectrogramParameters)
        read = {x for x in graph.operands(node) if x.data is None}
        require(len(read) == 1 and levels.dtype.is_float, "it reads several tensors, or integers")
        places, weights, degree = provenance(graph, read.pop(), levels)
        require(degree == 1 and (weights == 1).all(), "its operand is scaled")
        assert isinstance(levels.node, SpectrogramParameters)
        return levels.node, graph.operands(levels.node)[0], places


def _is_plain(op: SpectrogramParameters) -> bool:
    return op.filters is None and not (op.offset or op.logarithm or op.floor > 0)


def _affine(op: SpectrogramParameters, scale: float, shift: float) -> SpectrogramParameters:
    if op.logarithm:
        return op.but(gain=op.gain * scale, bias=op.bias * scale + shift)
    require(scale > 0, "its factor is not positive")
    window = op.window * (scale if op.magnitudes else math.sqrt(scale))
    return op.but(window=window, offset=op.offset * scale + shift, floor=op.floor * scale + shift)


class FilterBankIntoSpectrogram(_Extension):
    """A product of a spectrogram's bins with a matrix becomes its filter bank, which skips the zeros of each band."""

    pattern = Op((FullyConnectedParameters, MatMulParameters), name="node", result="y")

    def replace(self, graph: NNGraph, node: Parameters, y: Value) -> Value:
        op, x, places = self.read(graph, node)
        left, right, *bias = graph.operands(node)
        matrix, axis = (left, -2) if left.data is not None else (right, -1)
        require(_is_plain(op) and matrix.dtype is y.dtype is x.dtype, "its operand is not the bins' plain levels")
        is_matrix = matrix.data is not None and matrix.size == math.prod(matrix.shape[-2:])
        require(is_matrix and (matrix is right or isinstance(node, MatMulParameters)), "it has no constant matrix")
        weights = matrix.array.reshape(matrix.shape[-2:])
        weights = weights.T if isinstance(node, MatMulParameters) and matrix is right else weights
        frames, bins = np.divmod(np.moveaxis(places, axis, -1), op.bins)
        bins = bins.reshape(-1, bins.shape[-1])
        require((frames == frames[..., :1]).all() and (bins == bins[0]).all(), "it doesn't sum over the bins")
        require((weights >= 0).all(), "its weights are no filter bank")
        filters = np.zeros((len(weights), op.bins), np.float32)
        np.add.at(filters.T, bins[0], weights.T)
        places = np.moveaxis(frames[..., :1] * len(filters) + np.arange(len(filters)), -1, axis)
        offset = _only(bias[0].array) if bias else 0.0
        return arranged(op.but(filters=filters, offset=offset, floor=-math.inf)(x), places.reshape(y.shape))

    def examples(self, build: Builder) -> Examples:
        filters = constant(np.triu(np.ones((3, 5), np.float32)))
        yield fully_connected(_example(build), filters, constant(np.full(3, 0.1, np.float32)))
        yield matmul(filters, transpose(_example(build), (0, 2, 1)))


class FunctionIntoSpectrogram(_Extension):
    """A spectrogram takes in the root, the square, the offset, the floor, the logarithm or the factor after it."""

    pattern = Op(
        (*_AFFINE, binary.PowParameters, ClipParameters, SqrtParameters, LogParameters, Log1pParameters),
        name="node",
        result="y",
    )

    def replace(self, graph: NNGraph, node: Parameters, y: Value) -> Value:
        op, x, places = self.read(graph, node)
        require(places.size == y.size and y.dtype is x.dtype, "it broadcasts or converts")
        return arranged(self._extended(graph, op, node)(x), places.reshape(y.shape))

    def _extended(self, graph: NNGraph, op: SpectrogramParameters, node: Parameters) -> SpectrogramParameters:
        operands = graph.operands(node)
        squares = is_square(graph, node)
        if squares or isinstance(node, SqrtParameters) or exponent(graph, node) == 0.5:
            require(_is_plain(op) and op.magnitudes == squares, "it gives neither powers nor magnitudes")
            return op.but(magnitudes=not squares)
        if isinstance(node, _AFFINE):
            require(operands[0].data is None or not isinstance(node, binary.DivParameters), "it is a reciprocal")
            with np.errstate(all="ignore"):
                ends = node.compute(*(np.array([0.0, 1.0] if x.data is None else _only(x.data)) for x in operands))
            return _affine(op, _only(np.diff(ends)), float(ends[0]))
        require(not op.logarithm, "it follows the logarithm")
        if isinstance(node, ClipParameters) and node.high >= np.finfo(np.float32).max:
            return op.but(floor=max(op.floor, node.low))
        if isinstance(node, LogParameters | Log1pParameters):
            return _affine(op, 1, isinstance(node, Log1pParameters)).but(logarithm=True, gain=1.0, bias=0.0)
        raise Declined("a spectrogram has no such step")

    def examples(self, build: Builder) -> Examples:
        yield SqrtParameters()(transpose(_example(build), (0, 2, 1)))
        yield mul(LogParameters()(clip(add(mul(_example(build), 3.0), 0.5), 1.0)), 10.0)
