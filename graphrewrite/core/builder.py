"""Small graphs with random contents, for matchers' examples and for tests."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Binding, substituted, symbols_in
from graphrewrite.core.errors import check
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value, drafts_behind
from graphrewrite.core.terminals import InputParameters, constant, placeholder
from graphrewrite.core.types import BIPOLAR, FLOAT32, Array, DType, QType, Shape, TensorType

ROUND_NUMBERS = np.array([0, 1, -1, 2, -2, 3, 6, 0.5, -0.5, 1.5, 2.5])
"""Numbers at which operators have their steps, ties and poles."""


def random_array(tensor: TensorType, random: np.random.Generator, spread: float = 1.0) -> Array:
    """Signed normal floats, or integers over their whole range. Wide plain integers may be indices, so are 0 or 1."""
    dtype = tensor.dtype
    array: Array
    if dtype is BIPOLAR:
        array = 2 * random.integers(0, 2, tensor.shape) - 1
    elif dtype.is_integer and (dtype.bits <= 16 or tensor.qtype):
        array = random.integers(int(max(dtype.min, -(2**15))), int(min(dtype.max, 2**16)), tensor.shape, endpoint=True)
    elif dtype.is_float:
        array = spread * random.standard_normal(tensor.shape)
    else:
        array = random.integers(0, 2, tensor.shape)
    return np.asarray(array).astype(dtype.numpy)


def round_array(tensor: TensorType, random: np.random.Generator) -> Array:
    """Like `random_array`, but its floats are zeros, whole numbers and halves."""
    if tensor.dtype.is_float:
        return np.asarray(random.choice(ROUND_NUMBERS, tensor.shape), tensor.dtype.numpy)
    return random_array(tensor, random)


def random_inputs(graph: NNGraph, seed: int = 0, spread: float = 1.0, lengths: Binding | None = None) -> list[Array]:
    """A symbol that `lengths` leaves out has its usual length, or 1."""
    random = np.random.default_rng(seed)
    binding = {f.name: f.usual or 1 for x in graph.inputs for f in symbols_in(x.shape)} | dict(lengths or {})
    types = [x.type.with_shape(tuple(substituted(length, binding) for length in x.shape)) for x in graph.inputs]
    for name, tensor in zip(graph.input_names, types, strict=True):
        # The numbers are drawn with eight bytes each.
        fits = min(tensor.shape, default=0) >= 0 and 8 * tensor.size <= limits.MAX_EVALUATED_BYTES
        check(fits, f"input {name!r} is {tensor}, which is negative or too large for a random sample")
    return [random_array(tensor, random, spread) for tensor in types]


class Builder:
    """Makes inputs and random constants, and graphs from the values that are computed from them.

    `sizes` swaps axis lengths for others, so that the same code builds the same graph in other shapes.
    `symbolic` swaps them in inputs alone.
    """

    def __init__(
        self, seed: int = 0, sizes: Mapping[int, int] | None = None, symbolic: Mapping[int, int] | None = None
    ) -> None:
        self.random = np.random.default_rng(seed)
        self._sizes, self._symbolic = sizes or {}, symbolic or {}
        self._inputs: list[Value] = []

    def input(self, *shape: int, dtype: DType = FLOAT32, qtype: QType | None = None) -> Value:
        lengths = [self._symbolic.get(length, length) for length in self._resized(shape)]
        self._inputs.append(placeholder(f"x{len(self._inputs)}", lengths, dtype, qtype))
        return self._inputs[-1]

    def weights(self, *shape: int, dtype: DType = FLOAT32, qtype: QType | None = None) -> Value:
        """A random constant of both signs."""
        tensor = TensorType(self._resized(shape), qtype.dtype if qtype else dtype, qtype)
        return constant(random_array(tensor, self.random), tensor.dtype, qtype)

    def positive(self, *shape: int) -> Value:
        """A random float constant between 0.5 and 2."""
        return constant(self.random.uniform(0.5, 2, self._resized(shape)), FLOAT32)

    def graph(self, *outputs: Value) -> NNGraph:
        """A graph of copies of these values, with the inputs that they need. The drafts stay free for other graphs."""
        copies: dict[Value, Value] = {}
        for draft in drafts_behind(outputs):
            copies.update(zip(draft.results, draft.node.apply(*(copies[v] for v in draft.operands)), strict=True))
        others = [value for value in copies if isinstance(value.node, InputParameters) and value not in self._inputs]
        inputs = [copies[value] for value in self._inputs + others if value in copies]
        return NNGraph(inputs, {f"y{index}": copies[value] for index, value in enumerate(outputs)})

    def _resized(self, shape: Sequence[int]) -> Shape:
        return tuple(self._sizes.get(length, length) for length in shape)
