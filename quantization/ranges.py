"""Chooses each activation's quantization, for the least error in what its readers make of it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np
from attrs import Factory, define
from networkx.utils import UnionFind

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import InputParameters, OutputParameters
from graphrewrite.core.types import INT8, INT16, Array, DType, QType
from graphrewrite.matchers.analysis.integer_forms import (
    binary_steps,
    covering,
    fixed_output,
    real_bounds,
    signed,
)
from graphrewrite.ops.accumulation import Accumulating
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import AddParameters
from graphrewrite.ops.conversion import Conversion, QuantizeParameters
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.quantization.histogram import Histogram
from graphrewrite.quantization.observe import Observer
from graphrewrite.quantization.prepare import has_weights
from graphrewrite.quantization.schemes import Scheme
from graphrewrite.quantization.weights import as_matrices

SHARES = 2 ** (-np.arange(96) / 12)
"""Each end of the observed range is tried at these fractions of itself."""
HEADROOM_16_BITS = 2
"""A 16-bit range is this many times as wide as calibration needs, since other samples may go further."""
HEADROOM_FITTED = 1.5
"""The same for a normalized tensor, in which every channel reaches the ends of the range, and not just one."""
ATTENTION_HEADROOM = 1.5
"""The same for attention's probabilities, which may peak higher on other samples."""
NEGLIGIBLE_LOGIT = 8.0
"""A logit this far below its row's maximum, plus the log of the row's length, has no effect on an 8-bit softmax."""
DEEPEST_MASK = 1024.0
"""A mask's range ends this far below zero, even if it holds minus infinity."""


@define(eq=False)
class _Read:
    """One way in which a value is used."""

    function: Callable[[Array], Array] = np.asarray
    unclipped: bool = False
    """Whether the range must hold all that was seen. At an input or an output, a rare value may be what matters."""
    histogram: Histogram = Factory(Histogram)
    at_edge: bool = False


@define(eq=False)
class _Group:
    """Values that must have one quantization, since only operators that keep the scale lie between them."""

    values: list[Value] = Factory(list)
    reads: list[_Read] = Factory(list)
    given: list[QType] = Factory(list)
    """Quantizations that the model has for these values already. They are preferred, as another would round twice."""
    whole_numbers: bool = True
    """Whether the model's inputs among the values have held only whole numbers."""
    chosen: dict[tuple[DType, bool], QType] = Factory(dict)

    def check_whole(self, array: Array) -> None:
        self.whole_numbers = self.whole_numbers and np.array_equal(array, np.rint(array))


class Ranges:
    """Run `observers` over the samples before asking for a `qtype`."""

    def __init__(
        self, graph: NNGraph, untied: Collection[str], fitted: Collection[str], tied: Iterable[tuple[Value, Value]] = ()
    ) -> None:
        """`untied` layers don't hand one scale from operands to results, and `fitted` ones get headroom."""
        self._fitted = fitted
        self.observers: list[Observer] = []
        self._groups: dict[Value, _Group] = {}
        ties, groups = _ties(graph, untied), dict[Value, _Group]()
        for pair in tied:
            ties.union(*pair)
        for node in graph.order():
            for value in graph.results(node):
                if value.dtype.is_float and (value.data is None or _is_table(graph, value)):
                    group = self._groups[value] = groups.setdefault(ties[value], _Group())
                    group.values.append(value)
                    group.given += _given(graph, value)
                    self.observers += [(value, observer) for observer in _watch(graph, value, group, untied)]

    def fix(self, qtypes: Mapping[Value, QType]) -> None:
        """Sets the quantizations that these values have wherever they get that element type."""
        for value, qtype in qtypes.items():
            self._groups[value].chosen[qtype.dtype, False] = qtype

    def qtype(self, value: Value, scheme: Scheme) -> QType:
        """Raises Declined if no quantization can hold the value."""
        group, key = self._groups[value], (activation_type(scheme), scheme.power_of_two)
        if key not in group.chosen:
            require(all(read.histogram.finite for read in group.reads), "a tensor holds infinities or NaNs")
            is_fitted = any(each.node.name in self._fitted for each in group.values)
            group.chosen[key] = _choose(group, scheme, is_fitted)
        return group.chosen[key]


def activation_type(scheme: Scheme) -> DType:
    return INT16 if scheme.activation_bits == 16 else INT8


def spanning(low: float, high: float, scheme: Scheme) -> QType:
    """The scheme's finest quantization that holds a range."""
    if not scheme.power_of_two:
        return covering(low, high, activation_type(scheme))
    if scheme.activation_bits == 16:
        return binary_steps(max(-low, high))
    # A Qm.n range ends one step below a power of two. Clipping that step costs less than doubling the range.
    return QType.of(INT8, 2.0 ** math.ceil(math.log2(max(-low, high, 1e-30) if low or high else 1)) / 128)


def _ties(graph: NNGraph, untied: Collection[str]) -> "UnionFind[Value]":
    ties: UnionFind[Value] = UnionFind()
    for node in (node for node in graph.layers() if node.keeps_scale):
        around = () if node.name in untied else (*graph.operands(node), *graph.results(node))
        ties.union(*(v for v in around if v.dtype.is_float and (v.data is None or _is_table(graph, v))))
    for state in graph.states:
        ties.union(state.read, state.write)
    return ties


def _is_table(graph: NNGraph, constant: Value) -> bool:
    """Whether a Gather reads the constant. Its range must then hold the rows that calibration didn't look up."""
    return any(isinstance(user, GatherParameters) for user in graph.users(constant))


def _given(graph: NNGraph, value: Value) -> list[QType]:
    conversions = [node for node in (value.node, *graph.users(value)) if isinstance(node, Conversion)]
    around = [other for node in conversions for other in (*graph.operands(node), *graph.results(node))]
    return [signed(other.qtype) for other in around if other.qtype and other.qtype.axis is None]


def _watch(graph: NNGraph, value: Value, group: _Group, untied: Collection[str]) -> Iterator[Callable[[Array], None]]:
    """Adds a value's reads to its group, and yields what must see its arrays.

    An operator that selects is no reader: what it drops needs no range, and its result is watched in turn.
    """
    users = graph.users(value)
    readers = [
        user for user in users if user.name in untied or not (user.selects and graph.results(user)[0].dtype.is_float)
    ]
    if value.data is not None:
        group.reads.append(read := _Read(unclipped=True))
        read.histogram.add(value.data)
        return
    if isinstance(value.node, InputParameters):
        yield group.check_whole
    at_edge = value in graph.inputs or any(isinstance(user, OutputParameters) for user in users)
    if not (readers or at_edge):
        return
    only: Parameters | None = readers[0] if len(readers) == 1 and not at_edge else None
    function = only.compute if isinstance(only, Unary) else np.asarray
    histogram = Histogram(_total_importance(graph, graph.results(only)[0] if isinstance(only, Unary) else value))
    unclipped = at_edge or any(reader.selects or reader.name in untied for reader in readers)
    group.reads.append(_Read(function, unclipped, histogram, at_edge))
    if readers and all(_feeds_softmax(graph, reader) for reader in readers):
        yield lambda array: histogram.add(np.maximum(array, -DEEPEST_MASK))
    else:
        yield lambda array: histogram.add(_what_matters(only, array))


def _feeds_softmax(graph: NNGraph, node: Parameters) -> bool:
    """Whether it is a sum that only a softmax reads, as that of attention's scores and their mask is."""
    users = graph.users(graph.results(node)[0]) if isinstance(node, AddParameters) else []
    return len(users) == 1 and isinstance(users[0], SoftmaxParameters)


def importance(graph: NNGraph, layer: Parameters, x: Value) -> Array:
    """For each channel of a layer's operand, the sum of its squared weights. It broadcasts against the operand."""
    assert isinstance(layer, Accumulating)
    axis = layer.channel_axis(x.rank)
    powers = np.square(as_matrices(layer, graph.operands(layer)[1].array), dtype=float).sum(1)
    return np.asarray(powers.reshape(x.shape[axis], -1).sum(1).reshape(-1, *[1] * (x.rank - 1 - axis)))


def _total_importance(graph: NNGraph, value: Value) -> Array | float:
    """How much an error in each channel weighs. All weigh alike unless only layers with weights read them."""
    users = graph.users(value)
    if not all(has_weights(graph, user) for user in users):
        return 1.0
    return sum((importance(graph, user, value) for user in users), 0.0)


def _what_matters(reader: Parameters | None, array: Array) -> Array:
    """The array without the differences that its only reader can't see."""
    if isinstance(reader, QuantizeParameters) and reader.qtype.axis is None:
        return np.asarray(np.clip(array, *real_bounds(reader.qtype)))
    if isinstance(reader, SoftmaxParameters) and reader.beta > 0 and array.size:
        # Logits far below their row's maximum, such as masked ones, need only stay far below it.
        depth = (NEGLIGIBLE_LOGIT + math.log(array.shape[reader.axis])) / reader.beta
        return np.asarray(np.maximum(array, array.max(reader.axis, keepdims=True) - depth))
    return array


def _choose(group: _Group, scheme: Scheme, is_fitted: bool) -> QType:
    dtype = activation_type(scheme)
    low, high = _extent(group.reads)
    if dtype is INT8 and not scheme.power_of_two and _is_attention(group):
        peak = ATTENTION_HEADROOM * _least_noisy(group.reads, scheme)[1]
        if peak < 0.5:
            return covering(0, max(peak, 2**-7), INT8)
    for given in (*group.given, *(fixed_output(value.node, dtype) for value in group.values)):
        if given and given.dtype is dtype and (dtype is INT8 or not given.zero_point):
            bottom, top = real_bounds(given)
            if bottom - given.scale <= low and high <= top + given.scale:
                return given
    has_input = any(isinstance(value.node, InputParameters) for value in group.values)
    if has_input and group.whole_numbers and dtype is INT8 and not scheme.power_of_two and 128 <= high - low <= 255:
        return covering(low, low + 255, INT8)  # Pixels need no rounding at all.
    if not is_fitted:
        low, high = _least_noisy(group.reads, scheme)
    headroom = HEADROOM_16_BITS if dtype is INT16 else HEADROOM_FITTED if is_fitted else 1
    if dtype is INT16 and not any(read.at_edge for read in group.reads):
        # Half a bit of 15 is worth the sums and products that then need only shifts.
        return binary_steps(HEADROOM_FITTED * max(-low, high))
    return spanning(headroom * low, headroom * high, scheme)


def _is_attention(group: _Group) -> bool:
    """Whether it is a softmax's result inside the model. In a long row, most of it would round to 0 at 1/256."""
    inside = not (group.given or any(read.unclipped for read in group.reads))
    return inside and any(isinstance(value.node, SoftmaxParameters) for value in group.values)


def _extent(reads: list[_Read]) -> tuple[float, float]:
    return min((r.histogram.low for r in reads), default=0), max((r.histogram.high for r in reads), default=0)


def _least_noisy(reads: list[_Read], scheme: Scheme) -> tuple[float, float]:
    low, high = _extent(reads)
    if scheme.power_of_two:
        highs = -activation_type(scheme).min * spanning(low, high, scheme).scale / 2.0 ** np.arange(8)
        lows = -highs
    else:
        lows, highs = low * SHARES[:, None], high * SHARES[None, :]
    steps = (1 << activation_type(scheme).bits) - 1
    lowest, highest = _extent([read for read in reads if read.unclipped])
    noise = np.where((lows <= lowest) & (highs >= highest), 0.0, np.inf)
    with np.errstate(all="ignore"):
        for read in reads:
            noise += read.histogram.noise(lows, highs, steps, read.function)
    best = np.argmin(np.nan_to_num(noise, nan=np.inf, posinf=np.inf))
    return float(np.broadcast_to(lows, noise.shape).flat[best]), float(np.broadcast_to(highs, noise.shape).flat[best])
