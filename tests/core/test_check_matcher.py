"""`check_matcher` must catch rules that pass their own example, but are wrong close by."""

import numpy as np
import pytest

from graphrewrite import Const, Faithfulness, Layout, Matcher, Op, require
from graphrewrite.core.types import FLOAT32, TensorType
from graphrewrite.core.verify import difference
from graphrewrite.ops.activation import ClipParameters, SigmoidParameters, relu
from graphrewrite.ops.binary import AddParameters, GreaterEqualParameters, GreaterParameters, MulParameters, add, mul
from graphrewrite.ops.movement import TransposeParameters, reshape, transpose
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.unary import CeilParameters, FloorParameters
from graphrewrite.testing import check_matcher


class ScaleCrossesMaxPool(Matcher):
    """Forgets that the scale may be negative."""

    group = "fold"
    pattern = Op(MaxPoolParameters, Op(MulParameters, "x", Const("scale")), name="pooling")
    faithfulness = Faithfulness.ROUNDING

    def replace(self, x, scale, pooling):
        return mul(pooling(x), scale)

    def examples(self, build):
        yield pool(MaxPoolParameters, mul(build.input(1, 2, 4, 4), 2.0), 2, layout=Layout.NCHW)


class NearlyZeroIsZero(Matcher):
    """Takes a small offset for none."""

    group = "cleanup"
    pattern = Op(AddParameters, "x", Const(where=lambda offset: np.abs(offset).max() < 0.1))

    def replace(self, x):
        return x

    def examples(self, build):
        yield add(build.input(3, 4), 0.0)


class TransposeIsReshape(Matcher):
    """True only where an axis has length 1."""

    group = "cleanup"
    pattern = Op(TransposeParameters, "x", result="y")

    def replace(self, x, y):
        return reshape(x, y.shape)

    def examples(self, build):
        yield transpose(build.input(1, 5), (1, 0))


class DoubleIsSum(Matcher):
    """Forgets the result's quantization."""

    group = "cleanup"
    pattern = Op(MulParameters, "x", Const("factor"))

    def replace(self, x, factor):
        require(np.allclose(factor.type.real(factor.array), 2, rtol=1e-6), "the factor isn't 2")
        return add(x, x)

    def examples(self, build):
        yield mul(build.input(3, 4), 2.0)


class SecondReluIsNeedless(Matcher):
    """Means to see the inner value's only user, but reads the graph wrongly."""

    group = "cleanup"
    pattern = Op(ClipParameters, Op(ClipParameters, "x", result="inner", shared=True))

    def replace(self, x, inner, graph):
        return inner if len(graph.users(inner)) == 1 else x

    def examples(self, build):
        yield relu(relu(build.input(3, 4)))


class ReluOfSigmoid(Matcher):
    """Forgets that a clip may change the quantization."""

    group = "cleanup"
    pattern = Op(ClipParameters, Op(SigmoidParameters, result="x"), where=lambda clip: clip.kind == "Relu")

    def replace(self, x):
        return x

    def examples(self, build):
        yield relu(SigmoidParameters()(build.input(1, 8)))


class CeilIsFloorPlusOne(Matcher):
    """Forgets whole numbers."""

    group = "cleanup"
    pattern = Op(CeilParameters, "x")

    def replace(self, x):
        return add(FloorParameters()(x), 1)

    def examples(self, build):
        yield CeilParameters()(build.input(1))


class GreaterIsAtLeast(Matcher):
    """Forgets the constant itself."""

    group = "cleanup"
    pattern = Op(GreaterParameters, "x", Const("bound"))

    def replace(self, x, bound):
        return GreaterEqualParameters()(x, bound)

    def examples(self, build):
        yield GreaterParameters()(relu(build.input(3, 4)), build.positive(1))


class NeverFires(DoubleIsSum):
    def examples(self, build):
        yield mul(build.input(3), 3.0)


@pytest.mark.parametrize(
    ("rule", "found"),
    [
        (ScaleCrossesMaxPool, "negated"),
        (NearlyZeroIsZero, "a little greater"),
        (TransposeIsReshape, "with inputs .*2x5"),
        (DoubleIsSum, "int8 quantization"),
        (SecondReluIsNeedless, "as an output"),
        (ReluOfSigmoid, "changes in each layer"),
        (CeilIsFloorPlusOne, "example 1: .* result of Ceil"),
        (GreaterIsAtLeast, "example 1: .* result of Greater"),
        (NeverFires, "the factor isn't 2"),
    ],
)
def test_an_unsound_rule_is_caught(rule, found):
    with pytest.raises(AssertionError, match=found):
        check_matcher(rule)


@pytest.mark.parametrize(("miss", "allowed"), [(0.25, True), (0.5, False), (np.nan, False), (np.inf, False)])
def test_a_simulated_quantization_may_miss_by_one_step_only(miss, allowed):
    levels = np.resize(np.arange(16, dtype=np.float32) / 4, 1000)
    missed = np.concatenate([levels[:1] + np.float32(miss), levels[1:]])
    assert (not difference(levels, missed, TensorType((1000,), FLOAT32), Faithfulness.ONE_STEP)) == allowed
