"""A kernel's `Overlap` must hold wherever the planner could put its result, and not only where it happens to."""

import itertools

import numpy as np
import pytest

from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, Layout, QType
from graphrewrite.generators.c.plan import schedule
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.plan.placement import Placement, Stop
from graphrewrite.ops import binary
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.indexing import ScatterElementsParameters
from graphrewrite.ops.movement import sliced_along
from graphrewrite.ops.normalization import LayerNormParameters, LRNParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import ReduceMaxParameters
from graphrewrite.ops.scan import CumSumParameters
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.unit_length import L2NormalizeParameters
from tests.support.c import assert_matches_executor, random_samples
from tests.support.layers import Layers

ROOM = 2**13
"""The bytes on either side of a buffer that overlaps no other."""


def overlap_everything(monkeypatch, further):
    """Each result that may overlap an operand then does, `further` bytes before it must. Gives a list of those."""
    overlapping = []

    def place(moments, *_):
        offsets, places = {}, itertools.count(ROOM, 2 * ROOM)
        for moment in moments:
            offsets |= dict(zip(moment.born, places, strict=False))
            for old, lead in list(moment.leads.items())[:1]:
                offsets[moment.born[0]] = offsets[old] - round_up(lead.bytes + further, lead.step)
                overlapping.append(moment.born[0])
        return Placement([Stop((), {new: offsets[new] for new in moment.born}) for moment in moments])

    monkeypatch.setattr(schedule, "place", place)
    return overlapping


def along_an_axis(layers, fresh, axis):
    """`fresh` makes an operand that nothing else reads."""
    if layers.format == "float32":
        for kind in (SoftmaxParameters, LogSoftmaxParameters, L2NormalizeParameters, DynamicRoundParameters):
            yield kind(axis)(fresh())
        yield LRNParameters(axis, 3, 0.3)(fresh())
        yield LayerNormParameters((axis,))(x := fresh(), x)
    else:
        yield SoftmaxParameters(axis, qtype=QType.of(INT16, 2**-15))(fresh())
    if layers.format == "int8":
        yield SoftmaxParameters(axis, qtype=QType.of(INT8, 1 / 256, -128))(fresh())
        yield LogSoftmaxParameters(axis, qtype=QType.of(INT8, 1 / 16, 127))(fresh())
        yield L2NormalizeParameters(axis, qtype=QType.of(INT8, 1 / 128))(fresh())
    for reverse in (False, True):
        yield CumSumParameters(axis, reverse=reverse)(fresh())
    yield binary.sub(x := fresh(), ReduceMaxParameters((axis,))(x))
    yield binary.sub(x := fresh(), first := sliced_along(x, axis, 0, 1))
    yield binary.sub(sliced_along(x := fresh(), axis, 1, None), sliced_along(x, axis, 0, -1))
    last = constant(np.full(first.shape, x.shape[axis] - 1))
    yield ScatterElementsParameters("none", axis)(x := fresh(), last, sliced_along(x, axis, 0, 1))


def every_kind(layers, shape):
    def fresh():
        return layers.input(*shape)

    for axis in (1, 3):
        yield from along_an_axis(layers, fresh, axis)
    if layers.format == "float32":
        yield from (LayerNormParameters(axes)(fresh()) for axes in ((1, 2), (2, 3), (3, 2)))
        yield from (quantize(fresh(), QType.of(dtype, 0.02)) for dtype in (INT8, INT16))
    else:
        yield dequantize(fresh())
        yield quantize(fresh(), QType.of(INT16, 1e-3))
    yield binary.mul(x := fresh(), x)
    yield binary.add(layers.input(shape[-1]), fresh())
    yield from (
        pool(kind, fresh(), 3, layout=Layout.NHWC, pads=1) for kind in (MaxPoolParameters, AveragePoolParameters)
    )


@pytest.mark.parametrize("further", [0, 4])
@pytest.mark.parametrize("number_format", ["float32", "int8", "int16x8"])
def test_results_may_lie_wherever_their_kernels_allow(monkeypatch, number_format, further):
    layers = Layers(0, number_format)
    graph = layers.build.graph(*every_kind(layers, (1, 3, 4, 9)))
    overlapping = overlap_everything(monkeypatch, further)
    assert_matches_executor(graph, samples=random_samples(graph, 1), flags=("-O0",), sanitizers="")
    assert len(overlapping) >= len(graph.outputs) // 2
