"""Random graphs of the operators that the matchers rewrite, with forks, shared constants and inner outputs.

Axis lengths come from a few small numbers, so that a rule that guesses an axis from its length goes wrong.
"""

import math

import numpy as np

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.dimensions import as_usual, symbol
from graphrewrite.core.engine import optimize
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.executor import Executor, run
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import select
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import FLOAT32, INT8, INT32, Layout, QType
from graphrewrite.ops import activation, binary, movement, pooling, reduction
from graphrewrite.ops.conversion import cast, dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.normalization import BatchNormParameters, LayerNormParameters
from graphrewrite.ops.softmax import softmax
from graphrewrite.ops.unary import AbsParameters, NegParameters
from tests.support.onnx import assert_close, run_written, session, written

LENGTHS = (1, 2, 3, 4, 4, 4, 6)
MOST_ELEMENTS = 3000


def random_graph(seed, quantized=False, size=14):
    """A float graph, or an int8 one with some filters and channels of zeros."""
    return (QuantizedGraphs if quantized else FloatGraphs)(seed).graph(size)


def check_random_graph(seed):
    """Optimizes the seed's graph with every rewrite verified, and returns what fired.

    A float graph must equal its original under ONNX Runtime, and an int8 graph under the executor, bit for bit.
    """
    quantized = seed % 4 == 0
    graph = random_graph(seed, quantized, size=(10, 16, 30)[seed // 4 % 3])
    needs = (None, Needs(Layout.NCHW), Needs(Layout.NHWC, window_rank=2))[seed // 12 % 3]
    optimized, rules = graph.copy(), select()
    outcome = optimize(optimized, rules, needs, verify=True)
    assert not optimize(optimized, rules, needs).steps, "it stopped before the fixpoint"
    assert (optimized.input_names, optimized.output_names) == (graph.input_names, graph.output_names)
    inputs = random_inputs(graph, seed)
    if quantized:
        assert_close(run(optimized, inputs), run(graph, inputs))
    else:
        # An output may be the difference of much larger numbers, whose rounding is left in it.
        largest = max(np.abs(array).max() for _, array in Executor(graph).trace(inputs))
        for ours, theirs in zip(run_written(optimized, inputs), run_written(graph, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * largest, strict=True)
    return outcome.fired


def check_symbolic_graph(seed):
    """The same for a float graph whose inputs have symbolic axes, at each of three sizes that the original takes."""
    graph = SymbolicGraphs(seed).graph(10)
    optimized = graph.copy()
    outcome = optimize(optimized, select(), (None, Needs(Layout.NCHW))[seed % 2], verify=True)
    before, after = session(written(graph)), session(written(optimized))
    for lengths in ({"n": 1, "t": 1}, {"n": 2, "t": 4}, {"n": 3, "t": 7}):
        inputs = random_inputs(graph, seed, lengths=lengths)
        try:
            largest = max(np.abs(array).max() for _, array in Executor(graph).trace(inputs))
        except (ModelError, ValueError):
            continue
        feeds = dict(zip(graph.input_names, inputs, strict=True))
        for results in zip(run(graph, inputs), before.run(None, feeds), after.run(None, feeds), strict=True):
            np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=0, atol=1e-5 * largest, strict=True)
    return outcome.fired


class FloatGraphs:
    """Each step takes a value, and returns one or more. It may raise a ModelError if the value doesn't suit it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.values, self.constants = [], {}

    def graph(self, size):
        shape = [self.pick(1, 1, 2)] + [self.pick(*LENGTHS[1:]) for _ in range(self.pick(2, 3, 3, 3))]
        inputs = [self.input(f"x{index}", shape) for index in range(self.pick(1, 1, 2))]
        self.values += inputs
        steps = self.steps()
        while len(self.values) < size:
            x = self.values[-1] if self.chance(0.75) else self.pick(*self.values)
            try:
                made = self.pick(*steps)(x)
            except ModelError:
                continue
            made = made if isinstance(made, list | tuple) else [made]
            self.values += [value for value in made if value.rank and 0 < as_usual(value.size) <= MOST_ELEMENTS]
        inner = [value for value in self.values[:-1] if self.chance(0.1)]
        return NNGraph(inputs, {f"y{index}": value for index, value in enumerate([self.values[-1], *inner])})

    def steps(self):
        moves = [self.transpose] * 4 + [self.reshape] * 2 + [self.slice, self.pad, self.split, self.concat, self.gather]
        layers = [self.conv] * 3 + [self.dense, self.pool, self.pool, self.reduce, self.join, self.join, self.clip]
        return moves + layers + self.own_steps()

    def own_steps(self):
        return [self.affine] * 6 + [self.batch_norm, self.function, self.function, self.normalize, self.gate]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def input(self, name, shape):
        return placeholder(name, shape)

    def result_type(self):
        return None

    def weights(self, *shape, spread=1.0):
        """A new constant, or one of this shape that is in use already."""
        if shape not in self.constants or self.chance(0.6):
            self.constants[shape] = constant(spread * self.random.standard_normal(shape), FLOAT32)
        return self.constants[shape]

    def sparse(self, array):
        """With some filters and some input channels all zero."""
        for axis in (0, 1, -1):
            if self.chance(0.25):
                np.moveaxis(array, axis, 0)[self.random.random(array.shape[axis]) < 0.5] = 0
        return array

    def layer_constants(self, x, *shape):
        filters = self.weights(*shape, spread=1 / math.sqrt(math.prod(shape[1:])))
        if self.chance(0.3):
            filters = constant(self.sparse(filters.array.copy()))
        return filters, self.pick(None, self.weights(shape[0]))

    # Steps

    def transpose(self, x):
        layouts = [layout.perm_to(layout.other, x.rank) for layout in Layout] * 2 if x.rank > 2 else []
        return movement.transpose(x, self.pick(self.random.permutation(x.rank), *layouts))

    def reshape(self, x):
        at, shape = self.axis(x), x.shape
        check(x.rank < 6, "the rank is high enough")
        squeezed = [length for length in shape if length != 1]
        choices = [*shape[:at], 1, *shape[at:]], [*shape[:at], -1, *shape[at + 2 :]], [*shape[:at], -1], shape[::-1]
        return movement.reshape(x, self.pick(*choices, squeezed, [*shape[:at], 2, -1, *shape[at + 1 :]]))

    def slice(self, x):
        whole = slice(None)
        ranges = whole, whole, whole, whole, slice(1, None), slice(-1), slice(None, None, -1), slice(None, None, 2)
        return movement.sliced(x, *(self.pick(*ranges) for _ in x.shape))

    def pad(self, x):
        spatial = self.pick(*Layout).spatial_axes(x.rank) if self.chance(0.8) else range(x.rank)
        pads = [self.random.integers(0, 2, 2) * (axis in spatial) for axis in range(x.rank)]
        return movement.pad(x, pads, self.pick("constant", "constant", "constant", "edge"), self.pick(0.0, 0.0, 0.5))

    def split(self, x):
        axis = self.axis(x)
        seam = int(self.random.integers(x.shape[axis]))
        check(seam, "a piece would be empty")
        before = [slice(None)] * axis
        slices = [movement.sliced(x, *before, part) for part in (slice(seam), slice(seam, None))]
        pieces = self.pick(slices, movement.split(x, axis, [seam, x.shape[axis] - seam]))
        return self.pick(pieces, pieces, [*pieces, movement.concat(pieces[:: self.pick(1, 1, -1)], axis)])

    def concat(self, x):
        return movement.concat([self.pick(*self.values[-4:]), x], self.axis(x))

    def gather(self, x):
        axis = self.axis(x)
        length = x.shape[axis]
        if self.chance(0.5):
            return [GatherParameters(axis)(x, constant(np.int64(index))) for index in range(length)]
        return GatherParameters(axis)(x, constant(self.random.integers(-length, length, 2)))

    def window(self, x):
        check(x.rank in (3, 4), "it is no image")
        return self.pick(Layout.NCHW, Layout.NCHW, Layout.NHWC), [self.pick(1, 1, 2, 3) for _ in x.shape[2:]]

    def conv(self, x):
        layout, kernel = self.window(x)
        channels = x.shape[layout.channel_axis(x.rank)]
        groups = self.pick(1, 1, 1, 2, channels)
        filters = self.pick(channels, channels, 2 * groups, 4)
        inputs = max(channels // groups, 1)
        shape = (filters, inputs, *kernel) if layout is Layout.NCHW else (filters, *kernel, inputs)
        pads = tuple((size // 2, self.pick(0, (size - 1) // 2)) for size in kernel) if self.chance(0.5) else 0
        return conv(
            x,
            *self.layer_constants(x, *shape),
            layout=layout,
            strides=self.pick(1, 1, 1, 2),
            pads=pads,
            groups=groups,
            qtype=self.result_type(),
            transposed=self.chance(0.12),
        )

    def dense(self, x):
        if self.chance(0.5):
            x = movement.reshape(x, [x.shape[0], -1])
        weights, bias = self.layer_constants(x, self.pick(*LENGTHS), x.shape[-1])
        if x.qtype is None and self.chance(0.5):
            return matmul(x, constant(weights.array.T))
        return fully_connected(x, weights, bias, self.result_type())

    def pool(self, x):
        layout, kernel = self.window(x)
        pads = tuple((self.pick(0, size // 2), self.pick(0, size // 2)) for size in kernel) if self.chance(0.4) else 0
        kind = self.pick(pooling.MaxPoolParameters, pooling.AveragePoolParameters)
        y = pooling.pool(kind, x, kernel, layout=layout, strides=self.pick(1, 2), pads=pads)
        counts_padding = kind is pooling.AveragePoolParameters and self.chance(0.5)
        return y.node.but(counted_pads=y.node.pads)(x) if counts_padding else y

    def reduce(self, x):
        kind = self.pick(reduction.ReduceMeanParameters, reduction.ReduceMaxParameters, reduction.ReduceSumParameters)
        return reduction.reduce(kind, x, [self.axis(x), self.axis(x)], self.chance(0.6))

    def join(self, x):
        other = self.pick(*[value for value in self.values if value.shape == x.shape] * 3, *self.values)
        kind = self.pick(*[binary.AddParameters] * 3, binary.SubParameters, binary.MulParameters)
        return kind(qtype=self.result_type())(*self.pick((x, other), (other, x)))

    def clip(self, x):
        return activation.clip(
            x, *self.pick((0, math.inf), (0, math.inf), (0, 6), (-1, 1), (-2, -0.5), (0.5, math.inf))
        )

    def affine(self, x):
        axis = self.axis(x)
        along = self.weights(x.shape[axis], *[1] * (x.rank - 1 - axis))
        c = self.pick(along, along, along, self.weights(*x.shape[axis:]), *map(constant, (0.0, 1.0, 2.0, -0.5, 3.0)))
        if self.chance(0.15):
            return binary.div(x, np.abs(c.array) + 0.5)
        kind = self.pick(*[binary.AddParameters, binary.MulParameters] * 2, binary.SubParameters)
        return kind()(*self.pick((x, c), (c, x)))

    def batch_norm(self, x):
        check(x.rank > 1, "it has no channels")
        scale, offset, mean, deviation = (self.weights(x.shape[1]) for _ in range(4))
        return BatchNormParameters()(x, scale, offset, mean, constant(deviation.array**2 + 0.5))

    def function(self, x):
        smooth = activation.TanhParameters(), activation.SigmoidParameters(), activation.HardSigmoidParameters()
        others = activation.LeakyReluParameters(0.1), NegParameters(), AbsParameters(), movement.IdentityParameters()
        return self.pick(*smooth, *others, lambda x: cast(x, FLOAT32))(x)

    def normalize(self, x):
        return self.pick(softmax(x, self.axis(x)), LayerNormParameters((x.rank - 1,), 0.1)(x))

    def gate(self, x):
        """An activation that is spelled out, or one that nearly is, with its inner values free for others to use."""
        shifted = binary.add(x, self.pick(3, 3, 2))
        clipped = activation.clip(shifted, 0, self.pick(6, 6, 5))
        sloped, sigmoid = binary.mul(x, self.pick(0.1, 0.1, 1.5, -1)), activation.SigmoidParameters()(x)
        return self.pick(
            [shifted, clipped, binary.div(self.pick(clipped, binary.mul(x, clipped)), 6)],
            [sloped, binary.MaximumParameters()(x, sloped)],
            [sigmoid, binary.mul(x, sigmoid)],
        )


class QuantizedGraphs(FloatGraphs):
    def own_steps(self):
        return [self.conv, self.conv, self.dense, self.clip, self.requantize]

    def input(self, name, shape):
        return placeholder(name, shape, qtype=self.result_type())

    def result_type(self):
        return QType.of(INT8, self.pick(0.05, 0.05, 0.11), self.pick(-128, 0, 7))

    def layer_constants(self, x, *shape):
        scales = self.random.uniform(0.5, 1, self.pick(1, shape[0])) / 100 / math.sqrt(math.prod(shape[1:]))
        filters = constant(self.sparse(self.random.integers(-127, 128, shape)), qtype=QType.of(INT8, scales, axis=0))
        saturating = self.pick(1, 1, 1, 1000)
        sums = self.random.integers(-3000, 3000, shape[0]) * saturating
        return filters, self.pick(None, *[constant(sums, qtype=QType.of(INT32, x.qtype.scale * scales, axis=0))] * 2)

    def requantize(self, x):
        return quantize(
            self.pick(x, dequantize(x), self.reshape(dequantize(x))), self.pick(x.qtype, self.result_type())
        )


class SymbolicGraphs(FloatGraphs):
    def graph(self, size):
        self.free = self.pick({0: "n"}, {0: "n", 2: "t"}, {1: "t"}, {0: "n", 1: "t"})
        return super().graph(size)

    def input(self, name, shape):
        return placeholder(name, [symbol(self.free[a], 4) if a in self.free else n for a, n in enumerate(shape)])
