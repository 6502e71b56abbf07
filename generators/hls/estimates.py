"""What a layer is likely to take once an HLS tool has built it. None of it comes from synthesis."""

import math
from functools import singledispatch

from graphrewrite.generators.dataflow.epilogue import MulAdd, Scale, Thresholds
from graphrewrite.generators.dataflow.layers import arithmetic, movement
from graphrewrite.generators.dataflow.layers.base import Folding, StreamLayer
from graphrewrite.generators.dataflow.lowering import RangedOp, lowered
from graphrewrite.generators.dataflow.resources import WIDEST_LUT_FACTOR, XILINX, Resources, total
from graphrewrite.matchers.analysis.ranges import Range

_CONTROL_LUTS = 120
"""A process's loop counters, handshakes and pipeline control."""
_FIFO_CONTROL_LUTS = 12
_ACCESS_CYCLES = 4
"""A pass reads a FIFO, then a memory, and registers its result."""
_PRODUCT_CYCLES = 4


class HlsEstimator:
    def layer(self, layer: StreamLayer, folding: Folding) -> tuple[Resources, int]:
        """The latency errs on the long side, which costs only a few words in a FIFO."""
        steps = [step for stage in layer.stages().values() for step in lowered(*stage)]
        registers = sum(stream.wire.bits for stream in layer.outputs) * layer.lanes(folding)[1] // 2
        cost = Resources(luts=_CONTROL_LUTS + registers) + _datapath(layer, folding)
        cost += total(_logic(step) * folding.pe + _storage(step, folding.pe) for step in steps)
        computing = _PRODUCT_CYCLES + folding.simd.bit_length() if layer.stages() else 0
        return cost, _ACCESS_CYCLES + computing + sum(map(_cycles, steps))

    def fifo(self, depth: int, bits: int) -> Resources:
        return _memory(depth, bits) + Resources(luts=_FIFO_CONTROL_LUTS)


ESTIMATOR = HlsEstimator()


def _memory(words: int, bits: int) -> Resources:
    """The cost of a memory, in LUTs or block RAM, whichever is smaller. A single word is only wiring."""
    if words <= 1:
        return Resources()
    choices = Resources(luts=math.ceil(words / 64) * bits), Resources(brams=XILINX.brams(words, bits))
    return min(choices, key=lambda option: option.area)


def _multiplier(left_bits: int, right_bits: int) -> Resources:
    narrow, wide = sorted((left_bits, right_bits))
    if narrow <= WIDEST_LUT_FACTOR:
        return Resources(luts=narrow * wide)
    return Resources(dsps=math.ceil(narrow / 18) * math.ceil(wide / 25))


def _adder_tree(terms: int, bits: int) -> Resources:
    """Half of the adders are as wide as the terms, a quarter one bit wider, and so on."""
    return Resources(luts=(terms - 1) * (bits + 1))


def _logic(step: RangedOp) -> Resources:
    """The resources of one lane."""
    op, bits = step.op, step.operand.dtype.bits
    if isinstance(op, Scale):
        rounding = Resources(luts=(5 if len(op.shift) > 1 else 2) * bits)
        return _multiplier(bits, Range.of(op.multiplier).dtype.bits) + rounding
    if isinstance(op, MulAdd) and (len(op.factor) > 1 or int(op.factor[0]).bit_count() > 1):
        return _multiplier(bits, Range.of(op.factor).dtype.bits) + Resources(luts=bits)
    return Resources(luts=bits * (op.count.bit_length() if isinstance(op, Thresholds) else 1))


def _storage(step: RangedOp, lanes: int) -> Resources:
    """Lanes divide the rows among them, and each needs its own copy of a row that they share."""
    return total(
        _memory(math.ceil(len(array) / lanes) * array[0].size, lanes * Range.of(array).dtype.bits)
        for array in step.op.constants.values()
    )


def _cycles(step: RangedOp) -> int:
    if isinstance(step.op, Thresholds):
        return 3 * step.op.count.bit_length()
    return 2 + _PRODUCT_CYCLES * isinstance(step.op, Scale | MulAdd)


@singledispatch
def _datapath(layer: StreamLayer, folding: Folding) -> Resources:
    """What a layer has beside its control, its output register and its elementwise steps."""
    return Resources()


@_datapath.register
def _(layer: arithmetic.Join, folding: Folding) -> Resources:
    bits = [side.dtype.bits for side in layer.operands]
    return (_multiplier(*bits) if layer.operation == "Multiply" else Resources(luts=max(bits))) * folding.pe


def _weighted_sums(layer: arithmetic.WithWeights, folding: Folding) -> Resources:
    lanes, x = layer.mac_lanes(folding), layer.inputs[0].element
    product_bits = 0 if layer.counts_matches else x.bits + layer.weight.bits - 1
    summing = _adder_tree(folding.simd, product_bits) + Resources(luts=2 * layer.raw.dtype.bits)
    weights = _memory(layer.weights.size // lanes, lanes * layer.weight.bits)
    return _multiplier(x.bits, layer.weight.bits) * lanes + summing * folding.pe + weights


def _partial_sums(layer: arithmetic.PerChannel, folding: Folding) -> Resources:
    return _memory(layer.channels // folding.pe, folding.pe * layer.raw.dtype.bits)


@_datapath.register
def _(layer: arithmetic.MatrixVector, folding: Folding) -> Resources:
    rows, columns = layer.folds(folding)
    vector = _memory(columns, folding.simd * layer.inputs[0].element.bits) if rows > 1 else Resources()
    return _weighted_sums(layer, folding) + vector


@_datapath.register
def _(layer: arithmetic.Depthwise, folding: Folding) -> Resources:
    return _weighted_sums(layer, folding) + _partial_sums(layer, folding)


@_datapath.register
def _(layer: arithmetic.Reduce, folding: Folding) -> Resources:
    lane = _adder_tree(folding.simd, layer.inputs[0].element.bits) + Resources(luts=2 * layer.raw.dtype.bits)
    return lane * folding.pe + _partial_sums(layer, folding)


@_datapath.register
def _(layer: arithmetic.LabelSelect, folding: Folding) -> Resources:
    place = Resources(luts=2 * layer.inputs[0].element.bits + layer.outputs[0].element.bits)
    return place * (layer.labels * folding.pe)


@_datapath.register
def _(layer: movement.WidthConverter, folding: Folding) -> Resources:
    """Each lane of the output chooses among as many places as the input has units."""
    choices = math.ceil((folding.simd // math.gcd(*folding) - 1) / 3)
    return Resources(luts=folding.pe * layer.inputs[0].element.bits * choices - _CONTROL_LUTS // 2)


@_datapath.register
def _(layer: movement.Upsample, folding: Folding) -> Resources:
    return _memory(layer.width * layer.channels // folding.pe, folding.pe * layer.outputs[0].element.bits)


@_datapath.register
def _(layer: movement.SlidingWindow, folding: Folding) -> Resources:
    """Each pixel of a word is read from its own copy of the buffer."""
    bits, settings = folding.pe * layer.outputs[0].element.bits, layer.settings(folding)
    copy = _memory(settings["BUFFERED_PIXELS"] * settings["FOLDS"], bits) + Resources(luts=_CONTROL_LUTS + bits // 2)
    return Resources(luts=_CONTROL_LUTS) + copy * folding.simd
